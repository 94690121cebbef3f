# shellcheck shell=bash
# Completes bskctl and bskd, from their own --help.
_bsk() {
    local word=$2 previous=$3 help choices
    help=$("$1" --help 2>/dev/null)
    if [[ $word == -* ]]; then
        choices=$(grep -oE -- '--[a-z0-9:-]+' <<<"$help")
    elif [[ $previous == --* ]]; then
        choices=$(sed -nE "s/.* ${previous//[^a-z-]/} ([a-z0-9-]+(\|[a-z0-9-]+)+).*/\1/p" <<<"$help" | tr '|' ' ')
    elif ((COMP_CWORD == 1)); then
        choices=$(sed -nE 's/^  ([a-z]+) .*/\1/p' <<<"$help")
    elif [[ ${COMP_WORDS[1]} == bench ]]; then
        choices=$(sed -n 's/^  bench .*: //p' <<<"$help")
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word" | sort -u)
}
complete -o default -F _bsk bskctl bskd
