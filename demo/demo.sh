#!/usr/bin/env bash
# Starts a server, pushes recorded steps to it, and serves until Ctrl-C:
#   tools/bazel run //:demo [-- --once]
# --once exits after printing. STEPSCOPE_LISTEN and STEPSCOPE_HTTP_LISTEN replace
# the default addresses.
set -euo pipefail

readonly DEFAULT_ADDRESS=127.0.0.1:7420

if [[ $* != "" && $* != --once ]]; then
  echo "usage: tools/bazel run //:demo [-- --once]" >&2
  exit 2
fi

root=$(realpath "${RUNFILES_DIR:-$0.runfiles}/stepscope")
testdata=$root/tests/testdata

# Sets `address` and `http_address` once the server is up, or else `last_line`,
# which says why not.
start_server() {
  exec {server_log}< <(exec "$root/service/stepscoped" \
    --store memory --listen "$1" --http-listen "$2" --log-level info 2>&1)
  local pid=$! line
  # This pipe closes however the script ends, so not even SIGKILL strands the server.
  exec {lifeline}> >(read -r || kill "$pid" 2>/dev/null)
  while read -r -u "$server_log" line; do
    if [[ $line =~ msg=serving.*\ address=([^ ]+).*\ http_address=([^ ]+) ]]; then
      address=${BASH_REMATCH[1]} http_address=${BASH_REMATCH[2]}
      return
    fi
    last_line=$line
  done
  stop_server
}

stop_server() {
  [[ -n ${lifeline-} ]] || return 0
  exec {lifeline}>&-
  lifeline=
  cat <&"$server_log" >/dev/null
  wait
}

stepscope() {
  "$root/client/cli/stepscope" --server "$address" "$@"
}

# push_files MODEL RUN AGE FILE...
push_files() {
  stepscope push --model "$1" --run "$2" --time "$3" "${@:4}" >/dev/null
}

show() {
  printf '\n$ stepscope %s\n' "$*"
  stepscope "$@"
}

suggest_commands() {
  local cli=bazel-bin/client/cli/stepscope
  [[ $address == "$DEFAULT_ADDRESS" ]] || cli+=" --server $address"
  cat <<END

Try these in another terminal, from the repository's root:

  $cli top gpt --by scope --depth 4 --fold-layers
  $cli top gpt --by shape
  $cli top gpt --by pass
  $cli doctor gpt
  $cli step gpt $gpt_step
  $cli timeline gpt --step $gpt_step --output gpt-step.json.gz
  $cli doctor transformer --run staged-regression
  $cli diff transformer --base baseline --run staged-regression
  $cli stragglers convnet
  $cli top convnet --no-idle --sort memory
  $cli op convnet block1/Conv2D
  $cli kernels gpu
  $cli report mlp
  $cli push --model loop tests/testdata/rnn_loop
  tools/env grpcurl -plaintext $address list
  tools/env grpcurl -plaintext -d '{"selector":{"model":"gpu"},"exclude_idle":true}' $address stepscope.v1.QueryService/GetOpTable

END
}

trap stop_server EXIT
trap 'exit 0' INT TERM

address='' http_address='' last_line="the server stopped without a word"
wanted=${STEPSCOPE_LISTEN:-$DEFAULT_ADDRESS}
wanted_http=${STEPSCOPE_HTTP_LISTEN:-127.0.0.1:7421}
start_server "$wanted" "$wanted_http"
if [[ -z $address && $last_line == *"in use"* ]]; then
  [[ $last_line == *"$wanted_http"* ]] && wanted=$wanted_http
  echo "$wanted is taken, so the demo picks free ports."
  start_server 127.0.0.1:0 127.0.0.1:0
fi
if [[ -z $address ]]; then
  echo "$last_line" >&2
  exit 1
fi

echo "Started a server on $address, with its store in memory. Pushing recorded steps."
gpt_step=$("$root/external/env/bin/python" "$root/demo/replay.py" "$address" "$root")
push_files parameter-server recorded 3h "$testdata"/distributed/step-*
push_files torch-convnet recorded 4h "$testdata"/torch_convnet/trace.*
push_files gpu made-up 5h "$testdata/gpu_step.json"

show models
show top gpt --by scope --depth 4 --fold-layers --limit 10
show top gpt --by shape --no-idle --limit 5
show doctor gpt
show top gpu

if [[ $* == --once ]]; then
  printf '\nWithout --once, the demo keeps serving and suggests commands to try.\n'
  exit
fi

suggest_commands
if [[ $http_address != off ]]; then
  echo "The dashboard is at http://$http_address/#model=gpt&run=staged-slow-layer"
  echo "Runs named staged-* are recordings, slowed on purpose so that there is something to find."
fi
echo "Serving until Ctrl-C."
while read -r -u "$server_log" line; do
  [[ $line == *" level=info "* ]] || echo "$line" >&2
done
echo "The server has stopped." >&2
exit 1
