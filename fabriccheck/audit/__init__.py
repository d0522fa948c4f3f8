"""From a snapshot to a report: check each job, recommend, and reach a verdict."""
