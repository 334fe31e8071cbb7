package resp_test

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "streamguard/internal/resp"
)

func TestRepliesEndWhereTheyShouldHoweverTheyArrive(t *testing.T) {
	frames := []string{
		"+OK\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n", "$0\r\n\r\n", "$4\r\n\r\n\r\n\r\n", "_\r\n", ",1.5\r\n", "#t\r\n", "(12\r\n",
		"=7\r\ntxt:a\nb\r\n", "!3\r\nERR\r\n", "%1\r\n+k\r\n~2\r\n:1\r\n*1\r\n$1\r\n*\r\n", ">2\r\n+a\r\n+b\r\n",
		"|1\r\n+k\r\n+v\r\n:1\r\n", "*2\r\n|1\r\n+k\r\n+v\r\n:1\r\n:2\r\n", "*2\r\n:1\r\n>1\r\n+inside\r\n:2\r\n",
		strings.Repeat("*1\r\n", 10_000) + ":1\r\n",
	}
	for _, split := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader} {
		var in Buffer
		var replies Replies
		got := []string{""}
		for source := split(strings.NewReader(strings.Join(frames, ""))); in.Fill(source) == nil; {
			for {
				n, err := replies.Scan(in.Bytes())
				require.NoError(t, err)
				got[len(got)-1] += string(in.Bytes()[:n])
				if in.Discard(n); n == 0 {
					break
				} else if replies.Between() {
					got = append(got, "")
				}
			}
		}
		assert.Equal(t, frames, got[:len(got)-1])
	}
}
