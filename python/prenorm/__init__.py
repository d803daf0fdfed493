"""A small Transformer inference engine, for seeing how models normalize."""

from prenorm.command import Report, compare
from prenorm.library import Error
from prenorm.model import Label, Model
from prenorm.norm import add_norm
from prenorm.scheduler import Completion
from prenorm.scoring import Score

__all__ = ["Completion", "Error", "Label", "Model", "Report", "Score", "add_norm", "compare"]
