# shellcheck shell=bash disable=SC2034
# Where jobs run. `run.sh --cmd ...` overrides it.
#   run.pl                                  this machine's cores
#   "slurm.pl --mem 4G", queue.pl, pbs.pl   a cluster
#   tls://host:8786                         a Dask scheduler that is already running
cmd=run.pl
