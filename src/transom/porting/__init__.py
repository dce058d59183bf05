"""Tools for moving a model between libraries: `translate` and `explain`."""

from transom.porting.explanation import Explanation, explain
from transom.porting.translation import Translation, translate

__all__ = ["Explanation", "Translation", "explain", "translate"]
