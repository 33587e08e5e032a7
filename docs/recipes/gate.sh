#!/bin/sh
# Ask an alphaledger gate with curl:  sh gate.sh EXPERIMENT [VARIANT]
#
# Exits 0 on pass, 1 on fail, 3 on wait, 4 on inconclusive and 2 on an error.
#   ALPHALEDGER_URL, ALPHALEDGER_TOKEN  the service, and a token of scope "gate"
#   GATE_WAIT_SECONDS                   keep asking this long on wait or an outage (default 0)
#   GATE_EVERY_SECONDS                  the pause between two tries (default 5)
export LC_ALL=C
experiment=${1-} variant=${2-}
patience=${GATE_WAIT_SECONDS:-0} pause=${GATE_EVERY_SECONDS:-5}
# A secret that was pasted often ends in a line break.
url=$(printf %s "${ALPHALEDGER_URL-}" | tr -d '[:space:]')
token=$(printf %s "${ALPHALEDGER_TOKEN-}" | tr -d '\r\n')

refuse() {
    printf 'error: %s\n' "$1" >&2
    exit 2
}

# The JSON strings in one field of the answer, each on a line. Escaped line breaks stay escaped.
field() {
    string='"([^"\\]|\\.)*"'
    printf '%s\n' "$body" | grep -oE "\"$1\":\[?($string,?)*" | sed 's/^[^:]*://' | grep -oE "$string" |
        sed -E 's/^"//; s/"$//; s/\\(["\\])/\1/g' | tr -d '\000-\011\013-\037'
}

# Sets `verdict` and `cause`. The verdict is empty while the service is away.
ask() {
    set -- --disable --silent --globoff --get --max-time 15 --write-out '\n%{http_code}'
    [ -z "$variant" ] || set -- "$@" --data-urlencode "variant=$variant"
    # The token goes through a pipe, since other users of a machine can read a command's arguments.
    answer=$(printf 'Authorization: Bearer %s\n' "$token" |
        curl "$@" --header @- --url "${url%/}/experiments/$experiment/gate")
    failure=$? verdict=
    status=$(printf '%s\n' "$answer" | tail -n 1)
    body=$(printf '%s\n' "$answer" | sed '$d')
    case $failure:$status:$body in
    '0:200:{"verdict":"'*)
        verdict=$(field verdict | head -n 1)
        cause=$(field reasons | sed 's/^/- /')
        ;;
    0:2*) refuse "ALPHALEDGER_URL did not answer as a gate does; check it" ;;
    0:*)
        detail=$(field detail | head -n 1)
        cause="the service answered $status${detail:+: $detail}"
        case $status in 429 | 5*) ;; *) refuse "$cause" ;; esac
        ;;
    *) cause="no answer from ALPHALEDGER_URL (curl's exit code is $failure)" ;;
    esac
}

html() {
    printf '%s\n' "$1" | sed 's/&/\&amp;/g; s/</\&lt;/g; s/>/\&gt;/g'
}

command -v curl >/dev/null || refuse "curl is not installed"
case $url in http://?* | https://?*) ;; *) refuse "set ALPHALEDGER_URL, like https://ab.example.com" ;; esac
[ -n "$token" ] || refuse "no token was given; set ALPHALEDGER_TOKEN"
# The id becomes part of a URL, where "?", "#" or "/" would ask about something else.
case $experiment in
'' | [!A-Za-z0-9_]* | *[!A-Za-z0-9._:-]*) refuse "give an experiment's id: letters, digits and . _ : -" ;;
esac
for seconds in "$patience" "$pause"; do
    case $seconds in
    *[!0-9]* | 0?* | ??????????*) refuse "GATE_WAIT_SECONDS and GATE_EVERY_SECONDS are whole numbers, like 1800" ;;
    esac
done

deadline=$(($(date +%s) + patience)) said=
while ask; left=$((deadline - $(date +%s))); [ "${verdict:-wait}" = wait ] && [ "$left" -gt 0 ]; do
    [ "$cause" = "$said" ] || printf 'waiting:\n%s\n' "$cause" >&2
    said=$cause
    sleep $((pause < left ? pause : left))
done

case $verdict in
pass) code=0 ;;
fail) code=1 ;;
wait) code=3 ;;
inconclusive) code=4 ;;
'') refuse "$cause" ;;
*) refuse "ALPHALEDGER_URL did not answer as a gate does; check it" ;;
esac
subject=$(printf %s "$experiment${variant:+, $variant}" | tr '\000-\037' ' ')
printf '%s: %s\n%s\n' "$verdict" "$subject" "$cause"
if [ -n "${GITHUB_STEP_SUMMARY-}" ]; then
    # One HTML block with no blank line in it, so that nothing inside is read as Markdown.
    reasons=$(html "$cause" | sed 's/^- \(.*\)/<li>\1<\/li>/' | tr -d '\n')
    printf '\n<h3>Gate for %s: %s</h3><ul>%s</ul>\n\n' "$(html "$subject")" "$verdict" "$reasons" >>"$GITHUB_STEP_SUMMARY"
fi
exit "$code"
