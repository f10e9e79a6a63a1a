"""Settings for the whole suite."""

from ppmle.runtime import collect_garbage_less_often

collect_garbage_less_often()
