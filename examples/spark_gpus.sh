#!/bin/sh
# Spark's resource discovery script. It is run with no arguments.
exec gangline devices --format spark
