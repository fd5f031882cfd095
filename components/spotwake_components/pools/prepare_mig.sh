# Turns MIG off on this node's GPUs. With MIG on and no instances, CUDA cannot use the card.
# The mode is stored on the card, and Spot hands out a different card every time.
set -eu

restarts_file="$STATE_DIR/mig-restarts"
max_restarts=2

mig_is_on() {
    # No answer must not pass for "off": the driver may still be installing.
    modes=$(nvidia-smi --query-gpu=mig.mode.current --format=csv,noheader) || {
        echo "nvidia-smi does not answer; Kubernetes will try again" >&2
        exit 1
    }
    case "$modes" in *Enabled*) return 0 ;; *) return 1 ;; esac
}

if mig_is_on; then
    echo "MIG is on; turning it off"
    # This fails when the change needs a restart, so the mode itself is checked afterwards.
    nvidia-smi -mig 0 || true
fi
if ! mig_is_on; then
    rm -f "$restarts_file"
    echo "MIG is off"
    exit 0
fi

restarts=0
if [ -s "$restarts_file" ]; then
    read -r restarts < "$restarts_file"
fi
if [ "$restarts" -ge "$max_restarts" ]; then
    echo "MIG is still on after $restarts restarts. This node will offer no GPU: delete its VM." >&2
    exit 78 # MIG_STAYS_ON_EXIT_CODE, by which `spotwake doctor` knows the cause
fi

mkdir -p "$STATE_DIR"
echo "$((restarts + 1))" > "$restarts_file"
sync
echo "The change needs a restart ($((restarts + 1)) of $max_restarts)"
systemctl reboot
# Neither let the plugin start nor be run again, and counted again, while the node goes down.
sleep 300
exit 1
