package spool_test

import (
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"streamguard/internal/spool"
)

func TestAStalledReaderCostsBoundedTimeAndMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, out := io.Pipe()
		w, start := spool.New("the test", out, 10), time.Now()
		for range 1000 {
			_, _ = io.WriteString(w, "line\n")
		}
		for range 3 {
			assert.ErrorIs(t, w.Flush(spool.Patience), spool.ErrStalled)
			assert.Equal(t, spool.Patience, time.Since(start))
		}

		read := make(chan []byte)
		go func() {
			all, _ := io.ReadAll(r)
			read <- all
		}()
		synctest.Wait()
		_, _ = io.WriteString(w, "later\n")
		assert.NoError(t, w.Flush(spool.Patience))
		assert.NoError(t, out.Close())
		assert.Equal(t, "line\nline\nlater\n", string(<-read))
	})
}
