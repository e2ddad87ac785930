"""Tables 1 and 2 of Kornaev et al., quoted. Each tuple is for clean labels, and 20% and 40% asymmetric noise."""

RATES = (0.0, 0.2, 0.4)

# Per cent. The paper ran ce, uanll and mse itself. It quotes the rest, the last four from other networks.
ACCURACY: dict[tuple[str, str], tuple[str | None, ...]] = {
    ("ce", "cropped"): ("87.19 ± 1.03", "80.06 ± 0.54", "65.15 ± 1.99"),
    ("ce", "MVM"): ("92.28 ± 0.65", "86.64 ± 0.54", "71.32 ± 1.91"),
    ("ce", "MVWCo-S"): ("92.34 ± 0.66", "86.69 ± 0.56", "71.23 ± 1.91"),
    ("uanll", "cropped"): ("89.55 ± 0.10", "79.71 ± 0.19", "68.59 ± 1.42"),
    ("uanll", "MVM"): ("93.54 ± 0.08", "86.26 ± 0.25", "75.08 ± 1.25"),
    ("uanll", "MVWCo-S"): ("93.61 ± 0.12", "86.32 ± 0.31", "75.15 ± 1.24"),
    ("uanll", "MVWCe-S"): ("93.54 ± 0.09", "86.23 ± 0.28", "75.07 ± 1.22"),
    ("uanll", "MVWCo-H"): ("93.59 ± 0.05", "86.33 ± 0.25", "75.20 ± 1.28"),
    ("uanll", "MVWCe-H"): ("93.54 ± 0.08", "86.26 ± 0.25", "75.09 ± 1.26"),
    ("mse", "cropped"): ("89.41 ± 0.18", "79.95 ± 0.30", "66.57 ± 1.15"),
    ("mse", "MVM"): ("93.47 ± 0.09", "86.13 ± 0.50", "72.96 ± 0.77"),
    ("mse", "MVWCo-S"): ("93.48 ± 0.09", "86.16 ± 0.51", "72.95 ± 0.75"),
    ("mse", "MVWCe-S"): ("93.45 ± 0.09", "86.11 ± 0.50", "72.88 ± 0.72"),
    ("mse", "MVWCo-H"): ("93.48 ± 0.15", "86.01 ± 0.78", "72.58 ± 0.98"),
    ("mse", "MVWCe-H"): ("93.47 ± 0.09", "86.13 ± 0.50", "72.91 ± 0.80"),
    ("cnlcu", "whole"): (None, "85.06 ± 0.17", "75.34 ± 0.32"),
    ("coteaching", "whole"): (None, "86.87 ± 0.24", "73.43 ± 0.62"),
    ("s2e", "whole"): (None, "86.03 ± 0.56", "75.08 ± 1.25"),
    ("lvcm", "whole"): ("89.2", None, None),
    ("ensemble", "whole"): ("95.1", None, None),
    ("gmm", "whole"): ("93.5 ± 0.1", None, None),
    ("ln", "whole"): ("90.17 ± 0.55", None, None),
    ("gls", "whole"): ("93.05 ± 0.04", None, None),
}
ECE = {"ce": (0.034, 0.099, 0.061), "uanll": (0.357, 0.378, 0.334), "mse": (0.356, 0.378, 0.311)}
