#!/bin/sh
# A script's `gangline`, and mpirun's `remote-shell`. It must work in any image, so it only passes
# its arguments and signals to the task's SSH server, and that server's output and exit code back.
folder=${0%/bin/*}

if [ "${0##*/}" = gangline ] && [ "${1-}" != step ]; then
  set -f
  IFS=:
  for each in $PATH; do
    [ -x "$each/gangline" ] && [ ! -e "$each/remote-shell" ] && exec "$each/gangline" "$@"
  done
  [ -n "${GANGLINE_PYTHON-}" ] && exec "$GANGLINE_PYTHON" -P -m gangline.cli "$@"
  echo "gangline: this image has no Gangline, so only \`gangline step\` works here" >&2
  exit 127
fi

if [ ! -p "$folder/requests" ]; then
  echo "gangline: steps start only on the gang's first host, and not once the job is stopping" >&2
  exit 2
fi

own=$folder/$$
trap '' HUP INT QUIT TERM # The two cats keep this, and so last until the ranks have saved.
mkfifo "$own.out" "$own.err" "$own.signals" || exit 2
printf '%s\0' "$(umask)" "$PWD" "${0##*/}" "$@" >"$own.words" && printf '' >"$own.code" || exit 2
cat <"$own.out" &
cat <"$own.err" >&2 &
exec 3<>"$own.signals" 4<"$own.code"
echo $$ >"$folder/requests"
interrupted=
trap 'echo stop >&3' HUP QUIT TERM
trap 'echo "${interrupted:-stop}" >&3; interrupted=kill' INT
until wait; do :; done

# A shell goes on with its script after Ctrl-C, unless the command has died of it.
[ -z "$interrupted" ] || { trap - INT && kill -INT $$; }
read -r code <&4
exit "${code:-255}"
