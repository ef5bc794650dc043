"""`python -m orchestrator.ui` as a process, and a real browser to look at it with."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

# The browser must ask nothing of anyone but our server.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
QUIET += ["--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]  # parallel coordinates need it


@contextmanager
def stopped_at_end(command, **options):
    """A process that must end on SIGTERM, with all that it has started."""
    with psutil.Popen(command, **options) as process:
        try:
            yield process
        finally:
            family = [process, *process.children(recursive=True)]
            process.terminate()
            survivors = psutil.wait_procs(family, 60)[1]
            for each in survivors:
                each.kill()
    assert survivors == []


@contextmanager
def server(workspace):
    """Gives the address that the command prints. By then it must listen, and on loopback only."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "orchestrator.ui", "--workspace", workspace, "--port", str(port)]
    with stopped_at_end(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True) as process:
        address = re.search(r"http\S+", process.stdout.readline())[0]
        assert listening([process, *process.children(recursive=True)]) == {("127.0.0.1", port)}
        yield address


def listening(processes):
    pids = {process.pid for process in processes}
    return {
        tuple(each.laddr) for each in psutil.net_connections() if each.pid in pids and each.status == "LISTEN"
    }


@contextmanager
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in ["--headless", "--window-size=1500,1000", "--disable-lcd-text", *WEBGL, *QUIET]:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def wait_for(driver, *texts):
    WebDriverWait(driver, 90).until(
        lambda _: all(text in driver.execute_script("return document.body.textContent") for text in texts)
    )


def choose_axes(driver, params, metrics):
    """On the page that compares runs. Returns each axis's values, with None for NaN."""
    wait_for(driver, "Clear All")
    driver.find_element("css selector", "[data-testid=clear-button]").click()
    for label, keys in [("Parameters:", params), ("Metrics:", metrics)]:
        field = driver.find_element("xpath", f"//div[.='{label}']/following-sibling::div[1]//input")
        for key in keys:
            field.send_keys(key)
            option = f"//div[contains(@class, 'item-option') and @title='{key}']"
            found = WebDriverWait(driver, 30).until(
                lambda _, option=option: driver.find_elements("xpath", option)
            )
            driver.execute_script("arguments[0].click()", found[-1])
        field.send_keys("\ue00c")  # Escape
    script = "return document.querySelector('.pcp-plot')?.data?.[0].dimensions.map(d => [d.label, d.values])"
    WebDriverWait(driver, 60).until(
        lambda _: len(driver.execute_script(script) or []) == len(params + metrics)
    )
    return dict(driver.execute_script(script))
