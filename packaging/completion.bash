# shellcheck shell=bash
# Bash completion for pgbarge. It reads the commands and flags from --help, so it fits any version.

_pgbarge() {
  # Bash splits --flag=value at the equals sign, so this takes the line's own words.
  local line=${COMP_LINE:0:COMP_POINT} words=() word command=()
  local current=${line##*[[:space:]]}
  read -ra words <<<"${line%"$current"}"
  for word in "${words[@]:1}"; do
    [[ $word == -* ]] && break
    command+=("$word")
  done
  local help choices
  help=$("${words[0]/#\~/$HOME}" "${command[@]}" --help 2>/dev/null)

  if [[ $current == --*=* ]]; then
    # Only lower-case words are literal values. With none, bash completes a file's name.
    choices=$(sed -n 's/^  \(--[a-z-]*=\)/\1 /p' <<<"$help" |
      awk -v flag="${current%%=*}=" '$1 == flag { print $2 }' | tr '|' '\n' | grep -x '[a-z]*')
    current=${current#*=}
  elif [[ $help == *$'\nCommands:\n'* ]]; then
    choices=$(awk -v place=$((${#command[@]} + 1)) '/^  [a-z]/ { print $place }' <<<"$help" | uniq)
    choices+=" --help"
    ((${#command[@]} > 0)) || choices+=" --version"
  else
    choices="$(sed -n 's/^  \(--[a-z-]*=\).*/\1/p' <<<"$help") --help"
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$current")
  if [[ ${COMPREPLY[0]:-} == *= ]]; then compopt -o nospace 2>/dev/null; fi
  return 0
}

complete -o default -F _pgbarge pgbarge
