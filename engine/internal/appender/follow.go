package appender

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// A writer moves to another log in two cases. When its log is rotated, it follows to the successor, which shares
// the log's append queue. When its log is renamed and then deleted, it follows the name that it opened, to that log's queue.

// A program that rotates by renaming leaves the name free for a moment, so a writer waits this long for a log to take it.
const nameWait = time.Second

// A mount takes longer than this to lose its node or its daemon, retry a write elsewhere and have the log rotated.
// A younger write skips to the newest log, however many rotations its writer has slept through.
const soonestRetry = 50 * time.Millisecond

// noGroup stands for the group of a user whose groups are not known.
const noGroup = ^uint32(0)

// successor returns the log that rotation has put in the place of a closed one, or 0.
// It fails with Deleted if that log has been deleted, so that an idle writer fares as one that had followed the rotation.
func (a *Appender) successor(ctx context.Context, log, lineage tlog.ID) (successor tlog.ID, err error) {
	if err := a.Router.Ready(ctx); err != nil {
		return 0, err
	}
	var entry *catalog.Entry
	resolved := a.Catalog.Await(ctx, func() bool {
		entry, _ = a.Catalog.Get(log)
		if head := a.Catalog.Head(lineage); head > log {
			successor = head
		}
		return successor != 0 || entry == nil || entry.Intent == 0
	})
	if !resolved {
		return 0, rpc.GaveUp(ctx, errors.New("the rotation has not finished"))
	}
	if successor == 0 && entry != nil && entry.Rotated {
		return 0, logstate.ErrDeleted
	}
	return successor, nil
}

// nextInLineage is like successor, but it skips no log that has records. It fails with Deleted if it would have to.
func (a *Appender) nextInLineage(ctx context.Context, log, lineage tlog.ID) (tlog.ID, error) {
	newest, err := a.successor(ctx, log, lineage)
	if newest == 0 {
		return 0, err
	}
	entry, _ := a.Catalog.Get(log)
	head, _ := a.Catalog.Get(newest)
	if entry == nil || head == nil {
		return 0, logstate.ErrDeleted
	}
	next := cmp.Or(a.Catalog.PartAfter(head.Series(), log), head)
	if next.Origin != nil && !leadsStraightTo(entry, next) {
		return 0, logstate.ErrDeleted
	}
	return next.ID, nil
}

// nextStop returns the log that a batch goes to next, on its way to the newest of its lineage. If a mount may have made
// one of its writes again, that is in any of the logs between, and only the log that has it will refuse the batch.
func (b *inFlight) nextStop(newest tlog.ID) tlog.ID {
	a := b.appender
	mayBeRetried := func(w *write) bool {
		return w.tag != (vfs.Tag{}) && time.Since(w.deadline.Add(-a.Timeout)) > soonestRetry
	}
	head, _ := a.Catalog.Get(newest)
	if head == nil || !slices.ContainsFunc(b.writes, mayBeRetried) {
		return newest
	}
	return cmp.Or(a.Catalog.PartAfter(head.Series(), b.submission.Group()), head).ID
}

// leadsStraightTo reports whether no record lies between a log and a successor. Either may be nil.
func leadsStraightTo(log, successor *catalog.Entry) bool {
	return log != nil && log.Ending != nil && successor != nil && successor.Origin != nil && successor.Origin.Record == log.Ending.Next.Record
}

var errDisbanded = errors.New("the batch's writes have been failed or queued again")

// disbandIfBarred reports whether a successor's mode or place bars any writer of the batch. If so it fails their writes, and queues the others again.
// It does the same with remote writes that would pass over a log.
func (b *inFlight) disbandIfBarred(successor tlog.ID) bool {
	entry, _ := b.appender.Catalog.Get(successor)
	barred := func(w *write) error {
		if entry == nil {
			return nil
		}
		if err := b.appender.Catalog.Confine(w.writer.caller, successor); err != nil || w.writer.created {
			return err
		}
		return entry.Attrs.Allow(w.writer.caller, meta.Write)
	}
	log, _ := b.appender.Catalog.Get(b.submission.Group())
	skips := !leadsStraightTo(log, entry)
	if !slices.ContainsFunc(b.writes, func(w *write) bool { return barred(w) != nil || skips && w.canBeSentAgain() }) {
		return false
	}
	var allowed []*write
	for _, w := range b.writes {
		if err := barred(w); err != nil {
			w.writer.finish(w, b.appender.Refusals.Note(successor, w.records.UID, err))
			continue
		}
		w.writer.retarget(successor) // This keeps barred writes out of its next batch.
		if skips && w.canBeSentAgain() {
			w.writer.finish(w, vfs.ErrSendAgain)
		} else {
			allowed = append(allowed, w)
		}
	}
	b.queue.putBack(allowed)
	return true
}

// followNames sends each write of a batch whose log has been deleted to the log that has its writer's name now, or fails it.
func (b *inFlight) followNames(ctx context.Context) {
	for rest := b.writes; len(rest) > 0; {
		w := rest[0].writer
		own := slices.DeleteFunc(slices.Clone(rest), func(other *write) bool { return other.writer != w })
		rest = slices.DeleteFunc(rest, func(other *write) bool { return other.writer == w })
		if err := w.followName(ctx, own); err != nil {
			for _, failed := range own {
				w.finish(failed, noRetry(err))
			}
		}
	}
}

// followName moves the writer, with some writes that were refused and all that it has queued since.
func (w *Writer) followName(ctx context.Context, refused []*write) error {
	a := w.appender
	log, state, err := w.logWithName(ctx, refused[0].records.UID)
	if err != nil {
		return err
	}
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		return logstate.ErrDeleted
	}
	from, to := w.queue, a.queues.acquire(log.Lineage)
	w.queue = to
	w.since = state.Next.Record
	w.target.Store(uint64(log.ID))
	w.pipelined.Store(state.Attrs.Settings.Pipelined)
	w.handle.Reframed.Store(true)
	a.Handles.MoveWriter(&w.handle, log.Lineage)
	moving := slices.Concat(refused, from.removeWritesOf(w))
	wasIdle := to.add(&a.queues, slices.DeleteFunc(slices.Clone(moving), (*write).canBeSentAgain)...)
	w.mu.Unlock()
	w.onChange()
	for _, returned := range moving {
		if returned.canBeSentAgain() {
			w.finish(returned, vfs.ErrSendAgain)
		}
	}
	a.queues.release(from)
	if wasIdle {
		a.sendNext(to)
	}
	return nil
}

// logWithName returns the log that has the writer's name, if both the user who opened the writer and the one who writes may write to it.
func (w *Writer) logWithName(ctx context.Context, uid uint32) (*catalog.Entry, *logstate.State, error) {
	a, name := w.appender, w.handle.Name
	log, err := w.lookUpName(ctx)
	if w.handle.Ended.Load() { // The lookup has brought the catalogue up to date.
		return nil, nil, a.Refusals.Note(name.Dir, uid, logstate.ErrDeleted)
	}
	if errors.Is(err, errcode.NotFound) || err == nil && log.Kind != meta.Log {
		return nil, nil, a.Refusals.Note(name.Dir, uid, errcode.Deleted.New("the log has been deleted, and no log has its name, %q", name.Name))
	}
	if err != nil {
		return nil, nil, err
	}
	state, err := a.Router.LogState(ctx, log.ID)
	lostName := errors.Is(err, errcode.Deleted) || err == nil && state.Phase != logstate.Open && w.nameHasLeft(ctx, log.ID)
	if lostName && ctx.Err() == nil {
		return w.logWithName(ctx, uid)
	}
	if err == nil {
		err = mayOpen(w.caller, state, Options{})
	}
	if err == nil && uid != w.caller.UID {
		err = state.Attrs.Allow(meta.Caller{UID: uid, GID: noGroup}, meta.Write)
	}
	return log, state, a.Refusals.Note(log.ID, uid, err)
}

// lookUpName waits for the writer's name to be taken, unless its last wait was in vain.
// The lookup comes first, because this node's copy of the catalogue may still give the name to the deleted log.
func (w *Writer) lookUpName(ctx context.Context) (*catalog.Entry, error) {
	a, name := w.appender, w.handle.Name
	waiting, cancel := context.WithTimeout(ctx, nameWait)
	defer cancel()
	for {
		waitOver := w.waitedForName || waiting.Err() != nil
		log, err := a.Names.Lookup(ctx, w.caller, name.Dir, name.Name)
		free := errors.Is(err, errcode.NotFound)
		if !free || waitOver || w.handle.Ended.Load() {
			w.waitedForName = free
			return log, err
		}
		a.Catalog.Await(waiting, func() bool { return a.Catalog.Child(name.Dir, name.Name) != nil })
	}
}

// nameHasLeft reports whether a log has lost the writer's name since it was looked up, as it does when it is rotated.
func (w *Writer) nameHasLeft(ctx context.Context, log tlog.ID) bool {
	now, err := w.appender.Names.Lookup(ctx, w.caller, w.handle.Name.Dir, w.handle.Name.Name)
	return errors.Is(err, errcode.NotFound) || err == nil && now.ID != log
}
