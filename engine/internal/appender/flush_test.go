package appender_test

import (
	"slices"
	"testing"

	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

func TestAWriteDuringAFlushDoesNotVouchForItsLine(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		ctx, log := t.Context(), n.Create("log")
		n.Set(log, "framing", "lines")
		var duringFlush func()
		w, err := n.Appender.Open(ctx, meta.System, log, appender.Options{OnChange: func() {
			if act := duringFlush; act != nil {
				duringFlush = nil
				act()
			}
		}})
		nodetest.Must(t, err)
		nodetest.Must(t, w.Write(ctx, appender.Write{Data: []byte("first"), Stream: 1, Process: 1}))
		var during *vfs.WriterState
		duringFlush = func() {
			nodetest.Must(t, w.Write(ctx, appender.Write{Data: []byte("second"), Stream: 2, Process: 2}))
			during = w.State()
		}
		nodetest.Must(t, w.Flush(ctx, 1))
		if after := w.State(); !during.Volatile || !slices.Contains(during.Unsaved, 1) || after.Volatile || len(after.Lines) != 1 {
			t.Errorf("the state is %+v during the flush, and %+v after it", during, after)
		}
		nodetest.Must(t, w.Close(ctx))
	})
}
