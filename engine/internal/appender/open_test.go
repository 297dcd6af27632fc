package appender_test

import (
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

func TestOnlyAFormerWriterResumesAClosedLogAndItsRetriesAppendNothing(t *testing.T) {
	nodetest.RunAlone(t, func(t *testing.T, n *nodetest.Node) {
		writer, stranger := meta.Caller{UID: 7}, meta.Caller{UID: 8, GID: 8}
		log := n.Create("log")
		n.Chmod(log, 0o664)
		retry := func(w *appender.Writer, sequence uint64) error {
			runs := []tlog.Run{{Count: 1, Sizes: []byte{1}, Data: []byte("x")}}
			_, err := w.StartBatch(t.Context(), appender.Batch{Runs: runs, Producer: appender.Producer{ID: 1, Sequence: sequence, Retry: true}})()
			return err
		}
		nodetest.Must(t, retry(n.OpenWriter(log), 1))
		n.Chmod(log, 0o404)

		_, err := n.Appender.Open(t.Context(), stranger, log, appender.Options{Resume: true})
		nodetest.MustFail(t, err, errcode.Denied)
		w, err := n.Appender.Open(t.Context(), writer, log, appender.Options{Resume: true})
		nodetest.Must(t, err)
		defer w.Abandon()
		nodetest.Must(t, retry(w, 1))

		const retries = 50
		_, before := n.Store.Log(log).Bounds()
		for sequence := range uint64(retries) {
			nodetest.MustFail(t, retry(w, sequence+2), errcode.Closed)
		}
		// The log's digest is the one entry that may come meanwhile.
		if _, after := n.Store.Log(log).Bounds(); after.Index > before.Index+1 {
			t.Errorf("%d refusals took %d entries", retries, after.Index-before.Index)
		}
	})
}
