#!/bin/sh
# Installs the real servers that the tests start; with the argument "bench", the peers of the benchmarks too.
set -eu
cd "$(dirname "$0")/.."
PATH="$PWD/.tools/conda/bin:$PATH:/usr/sbin"

missing() { # of "program:package" pairs, the packages whose program is not there
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || printf '%s ' "${pair#*:}"
    done
}

debian=$(missing nginx:nginx-light chromium:chromium git:git dovecot:dovecot-imapd sshd:openssh-server npm:npm \
    mariadbd:mariadb-server gcc:gcc xz:xz-utils)
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || debian="$debian postgresql"
[ -e /usr/lib/nginx/modules/ngx_http_dav_ext_module.so ] || debian="$debian libnginx-mod-http-dav-ext"
command -v valkey-server >/dev/null || debian="$debian$(missing 'redis-server: redis-server')"
conda=""
if [ "${1:-}" = bench ]; then
    debian="$debian$(missing 'mbsync: isync')"
    conda=$(missing rclone:rclone)
fi

if [ -n "$debian" ]; then
    command -v apt-get >/dev/null || { echo "Install these with your package manager: $debian" >&2; exit 1; }
    sudo=$([ "$(id -u)" = 0 ] || echo sudo)
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $debian >/dev/null
fi
if [ -n "$conda" ]; then
    command -v micromamba >/dev/null || { echo "Install micromamba, or these programs: $conda" >&2; exit 1; }
    micromamba "$([ -d .tools/conda/conda-meta ] && echo install || echo create)" -y -q -p "$PWD/.tools/conda" -c conda-forge $conda
fi

# A real loops server, which is GPL and so not part of this project. Its tests skip without it, but not in CI.
if [ -f ../shared/loops-server/build ] && [ ! -e .loops-server/built ]; then
    rm -rf .loops-server
    bash ../shared/loops-server/build "$PWD/.loops-server"
    touch .loops-server/built
fi
