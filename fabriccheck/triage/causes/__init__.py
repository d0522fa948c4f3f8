"""Each file recognizes a family of causes: functions from a JobLog to a Diagnosis, or None."""
