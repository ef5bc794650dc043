"""The index of studies. It loads without torch; a study's own module loads when it is run."""

DATASETS = ("cub", "sun", "awa2", "apy", "domainnet", "demo")

# name: (the function that makes the study, a summary)
METHODS = {
    "dsen": ("search_spaces.dsen:dsen", "DSEN, in the reading that learns well"),
    "dsen_paper": ("search_spaces.dsen:dsen_paper", "DSEN's equations, taken literally"),
    "dsen_released": ("search_spaces.dsen:dsen_released", "DSEN as the authors' code trains it"),
    "s2v": ("search_spaces.dsen:s2v", "DSEN's ablation with φ_c alone"),
    "dsp": ("search_spaces.dsen:dsp", "DSEN's ablation without the division constraint"),
    "ddc": ("search_spaces.dsen:ddc", "DSEN's ablation without φ_s and φ_t"),
    "dsp_cs": ("search_spaces.dsen:dsp_cs", "Table 3's row with φ_c and φ_s"),
    "dsp_ct": ("search_spaces.dsen:dsp_ct", "Table 3's row with φ_c and φ_t"),
    "dsp_st": ("search_spaces.dsen:dsp_st", "Table 3's row with φ_s and φ_t"),
    "eszsl": ("search_spaces.eszsl:eszsl", "ESZSL, a bilinear map in closed form"),
}

# name: (the function, its data set, a summary)
SPECIAL = {
    "demo": ("search_spaces.dsen:demo", "demo", "a minute of DSEN on built-in letters, with no download"),
}
