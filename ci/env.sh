# shellcheck shell=bash
# Where ci/setup puts what it installs for the user.
export PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"
export CHECKERS="${XDG_CACHE_HOME:-$HOME/.cache}/cordon-ci/checkers"
export LINTERS="${XDG_CACHE_HOME:-$HOME/.cache}/cordon-ci/linters"
export NPM_PACKAGES="${XDG_CACHE_HOME:-$HOME/.cache}/cordon-ci/npm"
export ACP_PACKAGES="${XDG_CACHE_HOME:-$HOME/.cache}/cordon-ci/acp"
export SERVERS="${XDG_CACHE_HOME:-$HOME/.cache}/cordon-ci/servers"
export CONDA_PACKAGES="${XDG_CACHE_HOME:-$HOME/.cache}/cordon-ci/conda"
# Every user must be able to enter it: under root, the tests run as someone else.
export AGENTS="${CORDON_AGENTS:-/var/tmp/cordon-agents-$EUID}"
export FLEET="${XDG_CACHE_HOME:-$HOME/.cache}/cordon-ci/fleet"
export AGENT_SDK="${XDG_CACHE_HOME:-$HOME/.cache}/cordon-ci/agent-sdk"
