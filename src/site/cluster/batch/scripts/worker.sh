# shellcheck shell=sh disable=SC2154 # the broker sets updraft_batch
# Runs a worker of the pool, from the HTCondor that this machine has.
cd "$updraft_batch" || exit 0
exec >console 2>&1
mkdir execute lock log spool || exit 0
for name in RELEASE_DIR BIN SBIN LIB LIBEXEC; do
    echo "$name = $(condor_config_val $name)"
done | cat - condor_config >machine_config
env -i PATH="$PATH" CONDOR_CONFIG="$PWD/machine_config" ${CUDA_VISIBLE_DEVICES+"CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES"} \
    "$(condor_config_val SBIN)/condor_master" -f
exit 0
