#!/usr/bin/env bash
# Starts a cluster of three brokers, kills the one that runs a queue, and reads the queue anyway.
# Usage: examples/cluster.sh postgres://USER:PASSWORD@HOST/DATABASE
# It needs Waypost's programs on the path, and leaves its schemas (waypost_*) in that database.
set -euo pipefail
export WAYPOST_URL=${1:?give the URL of a PostgreSQL database that this example may write to}

work=$(mktemp -d)
declare -A process_at
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$work"' EXIT

# Starts a server on free ports, and waits until it is ready.
start() {
    rm -f "$work/ready.json"
    "$@" --listen 127.0.0.1:0 --data "$work" --ready-file "$work/ready.json" >>"$work/log" 2>&1 &
    started+=($!)
    until [[ -s $work/ready.json ]]; do
        kill -0 $! 2>/dev/null || { cat "$work/log" >&2; exit 1; }
        sleep 0.1
    done
}
address() { grep -o "$1://[^\"]*" "$work/ready.json"; }

start nameserv
naming=$(address http)
admin() { jmadmin -ns "$naming" --domain example "$@"; }

# The same name and the same database are all that makes a cluster.
for _ in 1 2 3; do
    start jmserv -ns "$naming" --domain example --http 127.0.0.1:0 C
    process_at[$(address amqp)]=$!
done

for queue in orders invoices returns; do
    admin create queue "$queue"
done
admin send orders 'two crates of lemons'
admin status | tee "$work/status"

owner=$(grep ' runs .*orders' "$work/status" | grep -o 'amqp://[^ ]*')
echo "killing the broker at $owner"
kill -9 "${process_at[$owner]}"

admin receive orders --max-messages 1
