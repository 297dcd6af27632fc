# shellcheck shell=bash
# Sourced by the other scripts: where their tools live, and how they get there.

cache=${TLOGFS_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tlogfs}
mkdir -p "$cache/bin"
# Debian keeps logrotate, rsyslogd and nft off an ordinary user's PATH.
export PATH=$cache/bin:$PATH:/usr/sbin:/sbin

# conda_install PACKAGE VERSION PROGRAM links PROGRAM, from conda-forge, into $cache/bin.
conda_install() {
	local prefix=$cache/$1-$2
	if [[ ! -x $prefix/bin/$3 ]]; then
		if ! command -v micromamba >/dev/null; then
			echo "$0: installing $1 needs micromamba on PATH" >&2
			return 1
		fi
		micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$1=$2" >&2
	fi
	ln -sf "$prefix/bin/$3" "$cache/bin/$3"
}
