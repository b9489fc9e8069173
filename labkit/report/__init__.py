"""From notebooks to the report: problems, figures, computed answers, batch runs and assembly."""
