"""The score columns of each metric family, with their display names."""

from typing import NamedTuple


class Column(NamedTuple):
    """How one score is presented in plots and tables."""

    title: str  # in plots
    symbol: str  # in Markdown and LaTeX tables
    direction: int = 0  # 1 if higher is better, -1 if lower is better
    short_name: str = ""  # in the terminal, if the column name is too long

    @property
    def arrow(self) -> str:
        """The heading suffix that shows which direction is better."""
        return ("", " ↑", " ↓")[self.direction]


SCORE_COLUMNS = {
    "superpixel": {
        "k": Column("Superpixels delivered", "k"),
        "br": Column("Boundary recall", "BR", 1),
        "bp": Column("Boundary precision", "BP", 1),
        "ue": Column("Undersegmentation error", "UE", -1),
        "ue_levinshtein": Column("Levinshtein undersegmentation", "UE (L)", -1, "ue_lev"),
        "asa": Column("Achievable segmentation accuracy", "ASA", 1),
        "co": Column("Compactness", "CO", 1),
        "ev": Column("Explained variation", "EV", 1),
        "contour_density": Column("Contour density", "CD", -1, "density"),
        "disconnected": Column("Disconnected superpixels", "Disc.", -1, "disconn"),
    },
    "boundary": {
        "precision": Column("Precision", "Precision", 1),
        "recall": Column("Recall", "Recall", 1),
        "f": Column("F", "F", 1),
        "covering": Column("Covering", "Covering", 1),
        "rand_index": Column("Rand index", "PRI", 1),
        "voi": Column("Variation of information", "VOI", -1),
    },
    "saliency": {"mae": Column("Mean absolute error", "MAE", -1), "max_f": Column("Best F", "max F", 1)},
}
