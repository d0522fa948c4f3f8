#!/bin/sh
# Slurm's HealthCheckProgram: the prolog's check between jobs, with HEALTH_CHECK_OPTIONS added.
# Slurm ignores its exit code; fabriccheck drains and resumes through scontrol.

FABRICCHECK_HEALTH_CHECK=yes "${0%/*}/prolog.sh"
exit 0
