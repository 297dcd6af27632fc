package confined_test

import (
	"testing"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/nodetest"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

func stateOf(h vfs.Handle) (state vfs.HandleState) {
	h.Track(func(saved vfs.HandleState) { state = saved })
	h.Track(nil)
	return state
}

func TestAForgedStateLeadsNowhereElse(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(webHost)
		honest := stateOf(s.open(f, root, at(s.web, "log"), appending))
		gone := s.create(s.db, "gone", 0o666)
		must(t, s.Tree.Remove(t.Context(), root, s.db, "gone"))
		for forgery, forge := range map[string]func(*vfs.WriterState){
			"a target outside":          func(w *vfs.WriterState) { w.Target = s.dbLog },
			"a lineage outside":         func(w *vfs.WriterState) { w.Lineage = s.dbLog },
			"the lineage of a gone log": func(w *vfs.WriterState) { w.Target, w.Lineage = gone, s.dbLog },
			"another log's lineage":     func(w *vfs.WriterState) { w.Lineage = s.subLog },
			"a name outside":            func(w *vfs.WriterState) { w.Target, w.Lineage, w.Name = gone, gone, at(s.db, "log") },
			"an id not given out yet":   func(w *vfs.WriterState) { w.Target, w.Lineage = gone+100, gone+100 },
		} {
			state := honest
			state.Writer = new(*honest.Writer)
			forge(state.Writer)
			if _, err := f.Resume(t.Context(), state); err == nil {
				t.Errorf("a state with %s was resumed", forgery)
			}
		}
		h, err := f.Resume(t.Context(), honest)
		must(t, err)
		must(t, s.write(h, "resumed"))
		must(t, h.Close(t.Context()))
		s.WantRecords(s.webLog, "resumed")
	})
}

func TestADeletedLogIsResumedOnlyWhereItWas(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(webHost)
		s.Append(s.webLog, "kept")
		inside := stateOf(s.open(f, root, at(s.web, "log"), reading))
		outside := stateOf(s.open(s.FileSystem, root, at(s.db, "log"), reading))
		must(t, s.Tree.Remove(t.Context(), root, s.web, "log"))
		must(t, s.Tree.Remove(t.Context(), root, s.db, "log"))
		mustFail(t, failure(f.Resume(t.Context(), outside)), errcode.Denied)

		h, err := f.Resume(t.Context(), inside)
		must(t, err)
		text := make([]byte, 4)
		if _, err := h.ReadAt(t.Context(), t.Context(), text, 0); string(text) != "kept" {
			t.Errorf("read %q: %v", text, err)
		}
		must(t, h.Close(t.Context()))
	})
}

func TestAServiceCannotClaimToHaveMadeALog(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(service)
		state := stateOf(s.open(f, root, at(s.web, "log"), appending))
		state.Caller, state.Writer.Created = root, true
		h, err := f.Resume(t.Context(), state)
		must(t, err)
		if resumed := stateOf(h); resumed.Caller.UID != user.UID || resumed.Writer.Created {
			t.Errorf("the state is %+v, with the writer %+v", resumed, resumed.Writer)
		}
		must(t, h.Close(t.Context()))
		s.Chmod(s.webLog, 0o644)
		mustFail(t, failure(f.Resume(t.Context(), state)), errcode.Denied)
	})
}

func TestAViewOutlivesItsLogOnlyInASeriesThatIsInside(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(webHost)
		found, err := f.Lookup(t.Context(), root, s.web, "log@series,follow")
		must(t, err)
		follower, err := f.Open(t.Context(), root, found.Ref, meta.Name{}, reading)
		must(t, err)
		state := stateOf(follower)
		must(t, follower.Close(t.Context()))
		must(t, s.Tree.Rotate(t.Context(), root, s.webLog, "log.1"))
		must(t, s.Tree.Rotate(t.Context(), root, s.dbLog, "log.1"))
		s.Chmod(s.find("apps/db/log"), 0o640)

		holder, err := f.Open(t.Context(), root, vfs.Ref{ID: s.webLog}, meta.Name{}, reading) // It keeps the log once that is deleted.
		must(t, err)
		must(t, s.Tree.Remove(t.Context(), root, s.web, "log.1"))
		forged := found.Ref
		forged.View.Series = s.dbLog
		if info, _ := f.Stat(t.Context(), forged); info.Mode == 0o440 {
			t.Errorf("a log outside was described: %+v", info)
		}

		must(t, holder.Close(t.Context()))
		nodetest.Eventually(t, "the log has gone", func() bool { _, gone := s.Catalog.Get(s.webLog); return gone })
		must(t, failure(f.Stat(t.Context(), found.Ref)))
		h, err := f.Resume(t.Context(), state)
		must(t, err)
		must(t, h.Close(t.Context()))
	})
}

func TestAServiceGoesOnCopyingAReadOnlyFile(t *testing.T) {
	run(t, func(t *testing.T, s *site) {
		f := s.mount(service)
		first, err := f.OpenOrCreate(t.Context(), user, at(s.web, "copy"), 0o444, vfs.OpenFlags{Write: true})
		must(t, err)
		must(t, s.write(first, "a"))
		state := stateOf(first)
		first.Abandon(t.Context())

		h, err := f.Resume(t.Context(), state)
		must(t, err)
		must(t, s.write(h, "b"))
		if !h.ClosesLog() {
			t.Error("the handle no longer closes its log")
		}
		must(t, h.Close(t.Context()))
		s.WantRecords(state.Ref.ID, "a", "b")
	})
}
