"""The files of each benchmark: where they are published, how they are checked and where they go."""

from dataclasses import dataclass

from orchestrator.data.sources.domainnet import PICKLED_VECTORS, PICKLED_VECTORS_SHA256


@dataclass(frozen=True)
class Download:
    url: str
    target: str  # the file or folder that it becomes, below the data folder
    size: int  # bytes
    exact: bool = False  # otherwise the size is a rough guide
    checksum: str | None = None  # "algorithm:hex"
    folder: str | None = None  # the folder to take from the archive; None for a plain file

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Benchmark:
    credit: str
    terms: str
    essentials: tuple[Download, ...]
    images: tuple[Download, ...] = ()  # not needed for a run on the published features


# It has no stable checksum, so only https shows that a download is the authors' file.
XLSA17 = Download(
    "https://datasets.d2.mpi-inf.mpg.de/xian/xlsa17.zip", "xlsa17", 800_000_000, folder="xlsa17"
)

_APY = "http://vision.cs.uiuc.edu/attributes"
_VISDA = "http://csr.bu.edu/ftp/visda/2019/multi-source"
_CUMIX = (
    "https://raw.githubusercontent.com/mancinimassimiliano/CuMix/"
    "8a1cf3a5071e12ca4eee0fcf2e55edb9fdef48f4/data/DomainNet"
)
# Size and SHA-256. Small files come first, so that a wrong mirror is found out early.
_DOMAINNET_FILES = {
    "train_classes.npy": (15_808, "2d93c5a67330202783eb0d6bc203dbe223ceabc0ea5069e7380d5b5be7861c3b"),
    "val_classes.npy": (5_188, "da0363744bb53b97b6b4891a2dd61bc43800100425e97330152d9f9d4d6171e5"),
    "test_classes.npy": (2_288, "5867d412bf94dda93c0a956c527f8aa913107816f2c78e52c5e9d9ed24c389a0"),
    PICKLED_VECTORS: (430_147, PICKLED_VECTORS_SHA256),
    "clipart_test.txt": (628_917, "62c8e36aaba1c41ad9e249099739707220a44c08f167b37ef420f34a31628a6b"),
    "clipart_train.txt": (1_443_819, "affdadf5f95a7583e6b98030a3d35007e2613ee4dd942393c5a705ec2b429312"),
    "infograph_test.txt": (728_028, "413cfa54ac92e7e6b242f4f09fbd9c8ace85c4deaf3cb6c81ff6b68264460136"),
    "infograph_train.txt": (1_683_098, "36b44cbd41a2915e0dc73b4f4be8862a6f3c220f93c8d63fb2439beeae3aefda"),
    "painting_test.txt": (971_888, "11472b13b5188e09f06918b12eebb660588c97a20e43e268d9b02e3e37eb8f97"),
    "painting_train.txt": (2_241_901, "f1da38d50a702fddf1329f85bc607d7a2abcae7e6aec75e1fd49cc1bd340d47b"),
    "quickdraw_test.txt": (2_213_400, "2a00a60650a453c65c356da748fec54084a197272137c440e7d52d08947357bf"),
    "quickdraw_train.txt": (5_164_600, "3a5edd3bc215772010eebc87f158707703dd7e48091d13b816af81326a9d1c0f"),
    "real_test.txt": (1_911_327, "2b3f75bcde309aeb5931292084b2162e936b5f189e3bb1ad716f0f74c460864c"),
    "real_train.txt": (4_440_944, "19d483256d24aef19e581b65eda8333fd918aef3eb733fe499ff384120e3a289"),
    "sketch_test.txt": (850_581, "3fb48fca18c507c4321f007c3f62b308ec232ff6928cbfe2af64e76ec366e840"),
    "sketch_train.txt": (1_960_222, "72f4bc6afa5702a1ccba800d0053c1427de87439dfaf246dbc9a2e71abfec54f"),
    "clipart.zip": (1_270_909_081, "f8f248a3e8bbc9868c523ae24e6601b4c2ad102afc60c0efeb4f3255df22354d"),
    "infograph.zip": (4_338_659_804, "891e14f476317e97b6f06d6498c11d0a5b8d0c8b57210765ed9beb072da611fa"),
    "painting.zip": (3_679_366_174, "fa47e6d405503ea0286cabd767f176bd30e988b63ddd7b9db16cf030c9770015"),
    "quickdraw.zip": (459_920_701, "9f37df2a8c3733703dbb35ad9964202a65f675ca30137756457537536b485d84"),
    "real.zip": (6_062_039_589, "d7fe010b430c5b510f85d657d38c4a1924822695fabea4fef57bd00dba251d63"),
    "sketch.zip": (2_633_992_926, "23a7dbae7016b343e934399beaa8a68728fb5e570ebe2c71df9b75cf91c499fc"),
}


def _domainnet_file(name: str, size: int, sha256: str) -> Download:
    stem, _, suffix = name.partition(".")
    if suffix == "zip":
        # The cleaned clipart and painting are published apart from the rest.
        base = f"{_VISDA}/groundtruth" if stem in ("clipart", "painting") else _VISDA
        return Download(f"{base}/{name}", f"domainnet/{stem}", size, True, f"sha256:{sha256}", stem)
    base = _CUMIX if suffix == "npy" else f"{_VISDA}/domainnet/txt"
    return Download(f"{base}/{name}", f"domainnet/{name}", size, True, f"sha256:{sha256}")


_NON_COMMERCIAL = "for non-commercial research and education only"
_OWNERS_TERMS = "the images belong to their owners; read the authors' terms before any use beyond research"
_XIAN = "features and splits by Xian et al. 2018"

BENCHMARKS = {
    "cub": Benchmark(
        f"Caltech-UCSD Birds-200-2011, Wah et al. 2011; {_XIAN}",
        _NON_COMMERCIAL,
        (XLSA17,),
        (
            Download(
                "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
                "CUB_200_2011",
                1_150_585_339,
                exact=True,
                checksum="md5:97eceeb196236b17998738112f37df78",
                folder="CUB_200_2011",
            ),
        ),
    ),
    "sun": Benchmark(
        f"SUN Attributes, Patterson and Hays 2012; {_XIAN}",
        _OWNERS_TERMS,
        (XLSA17,),
        (
            Download(
                "https://cs.brown.edu/~gmpatter/Attributes/SUNAttributeDB_Images.tar.gz",
                "SUN/images",
                1_800_000_000,
                checksum="md5:5966725c7306df6e05cd3ada7f45a18b",
                folder="images",
            ),
        ),
    ),
    "awa2": Benchmark(
        "Animals with Attributes 2, with features and splits, Xian et al. 2018",
        _OWNERS_TERMS,
        (XLSA17,),
        (
            Download(
                "https://cvml.ista.ac.at/AwA2/AwA2-data.zip",
                "Animals_with_Attributes2",
                13_000_000_000,
                checksum="md5:eaa27cf799d5cf55af372356d7281b5e",
                folder="Animals_with_Attributes2",
            ),
        ),
    ),
    "apy": Benchmark(
        f"aPascal and aYahoo, Farhadi et al. 2009; PASCAL VOC 2008, Everingham et al.; {_XIAN}",
        _OWNERS_TERMS,
        (XLSA17,),
        (
            Download(f"{_APY}/attribute_data.tar.gz", "attribute_data", 1_000_000, folder="attribute_data"),
            Download(
                f"{_APY}/ayahoo_test_images.tar.gz",
                "ayahoo_test_images",
                300_000_000,
                folder="ayahoo_test_images",
            ),
            Download(
                "https://thor.robots.ox.ac.uk/pascal/VOC/voc2008/VOCtrainval_14-Jul-2008.tar",
                "VOCdevkit/VOC2008",
                600_000_000,
                checksum="md5:2629fa636546599198acfcfbfcf1904a",
                folder="VOCdevkit/VOC2008",
            ),
        ),
    ),
    "domainnet": Benchmark(
        "DomainNet, Peng et al. 2019; class split and word vectors by Mancini et al. 2020",
        _NON_COMMERCIAL,
        tuple(_domainnet_file(name, *facts) for name, facts in _DOMAINNET_FILES.items()),
    ),
}
