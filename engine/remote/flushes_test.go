package remote_test

import (
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

func TestALineIsNotFlushedAgainAfterItsFlushWasGivenUp(t *testing.T) {
	run(t, 1, func(t *testing.T, c *cluster) {
		h := c.mount("h")
		f := h.open("log", appending)
		h.set(f, "framing", "lines")
		must(t, f.write("unfinished"))
		var saved vfs.HandleState
		f.Track(func(state vfs.HandleState) { saved = state })
		h.isolate("n1")
		h.line("n1").mute.Store(false)
		nodetest.MustFail(t, f.Flush(t.Context(), 1), errcode.Unavailable)
		if len(saved.Writer.Lines) > 0 || !saved.Writer.Volatile {
			t.Errorf("the next daemon would be given %+v", saved.Writer)
		}
		h.rejoin()
		time.Sleep(2 * time.Second)
		nodetest.MustFail(t, f.Close(t.Context()), errcode.Unavailable)
		h.wantText("log", "unfinished")
	})
}
