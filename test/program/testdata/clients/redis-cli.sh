# clients_test.go says what this does.
set -eu
flags="--no-raw -h 127.0.0.1 -p $2" # on a pipe, only --no-raw marks errors
[ "$1" != cluster ] || flags="$flags -c"
shift 2

for prefix; do
	seq -f "XADD ${prefix}single * n %g" 300
	echo MULTI
	seq -f "XADD ${prefix}batch * n %g" 300
	echo EXEC
	echo "XREADGROUP GROUP g c BLOCK 0 STREAMS ${prefix}jobs >"
	echo "DEL ${prefix}jobs"
	echo "XACK ${prefix}jobs g 1-0"
done | redis-cli $flags | sed -n 's/.*(error) //p'
