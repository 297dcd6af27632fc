package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// checkpointInterval is how often the source's pointer is advanced to the end of the target.
const checkpointInterval = time.Second

// copy brings the target up to date, and follows the source until the source closes or shouldPause returns
// true. shouldPause is given how long the source has been idle.
func (l *link) copy(ctx context.Context, shouldPause func(idle time.Duration) bool) (err error) {
	defer l.explain(&err)
	if err = l.catchUp(ctx, shouldPause); errors.Is(err, errcode.Deleted) {
		// The mirror's pointer blocks deletion until every record is copied, so the target is complete.
		if err = l.noteSuccessor(ctx); err != nil || l.drained {
			return err
		}
		l.Logger.Info("closing, as the source has been deleted", "target", l.path)
		err = targetError(l.Target.ID(l.target).CloseLog(ctx))
		l.finished = err == nil
	}
	return err
}

func (l *link) catchUp(ctx context.Context, shouldPause func(idle time.Duration) bool) error {
	source, target, err := l.compare(ctx)
	if err != nil {
		return err
	}
	l.next = target.Next
	if source.State == "open" || l.next < source.Next {
		if err := l.movePointer(ctx); err != nil {
			return retryOn(err, errcode.Trimmed)
		}
		l.Logger.Info("mirroring", "target", l.path, "from", l.next, "behind", source.Next-l.next)
		view := client.View{Record: new(l.next), Follow: true}
		if l.Once {
			view.Follow, view.Before = false, &source.Next
		}
		// These errors may come from a race. The comparison at the start of the retry finds out whether they
		// are permanent.
		if err := l.stream(ctx, view, shouldPause); err != nil {
			return retryOn(err, errcode.Trimmed, errcode.NotAtEnd, errcode.Closed)
		}
		if source, err = l.Source.ID(l.source).Stat(ctx); err != nil || source.State == "open" || l.next < source.Next {
			return err
		}
	}
	if source.Rotated {
		if err := l.noteSuccessor(ctx); err != nil || l.drained {
			return err
		}
	}
	return l.finish(ctx, source)
}

// noteSuccessor sets drained if a source that has been copied to its end has a successor to be copied.
func (l *link) noteSuccessor(ctx context.Context) error {
	l.drained = false
	if l.alone {
		return nil
	}
	next, err := l.logAfter(ctx, l.series, l.source)
	l.drained = next != nil
	return err
}

// movePointer sets the pointer to the end of the target. In a log that lies before a trim in its series, no pointer can be set.
func (l *link) movePointer(ctx context.Context) error {
	file := l.Source.ID(l.source)
	err := file.SetPointer(ctx, l.Pointer, l.next)
	if errors.Is(err, errcode.Trimmed) {
		if source, failure := file.Stat(ctx); failure == nil && source.Rotated && source.First <= l.next {
			return nil
		}
	}
	return err
}

// finish closes the target, now that the source is closed and copied, and releases the source's pointer.
func (l *link) finish(ctx context.Context, source *client.Info) error {
	target := l.Target.ID(l.target)
	info, err := target.Stat(ctx)
	if err == nil && info.State == "open" {
		// The mode has no write bit, so this closes the log.
		if err = target.SetAttr(ctx, client.Attrs{Mode: &source.Mode}); err == nil {
			err = target.CloseLog(ctx)
		}
		if err == nil {
			info, err = target.Stat(ctx)
		}
	}
	if err != nil {
		return targetError(err)
	}
	if info.Next != source.Next {
		return fmt.Errorf("%w: the target ends at record %d, and the source at %d", ErrDiverged, info.Next, source.Next)
	}
	if err := except(l.Source.ID(l.source).ReleasePointer(ctx, l.Pointer), errcode.NoAttribute); err != nil {
		return err
	}
	l.finished = true
	l.Logger.Info("closed", "target", l.path, "next", l.next)
	return nil
}

// stream copies a view, moving l.next and the pointer only past records that the target has acknowledged.
func (l *link) stream(ctx context.Context, view client.View, shouldPause func(idle time.Duration) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	writer, err := l.Target.ID(l.target).OpenWriter(ctx, client.WriterOptions{})
	if err != nil {
		return targetError(err)
	}
	defer writer.Close(ctx) // on success the writer has already been flushed
	chunks := make(chan []*client.Run, 1)
	var readError error
	go func() {
		defer close(chunks)
		readError = read(ctx, l.Source.ID(l.source), view, chunks)
	}()

	sent := l.next
	lastRead := time.Now()
	checkpoint := func() error {
		if err := writer.Flush(ctx); err != nil || sent == l.next {
			return targetError(err)
		}
		l.next = sent
		return l.movePointer(ctx)
	}
	ticks := time.Tick(checkpointInterval)
	for {
		select {
		case runs, more := <-chunks:
			if !more {
				if err := checkpoint(); err != nil {
					return err
				}
				return readError
			}
			sent = runs[len(runs)-1].Next()
			lastRead = time.Now()
			if err := writer.SendCopy(ctx, runs); err != nil {
				return targetError(err)
			}
		case <-ticks:
			if err := checkpoint(); err != nil || shouldPause(time.Since(lastRead)) {
				return err
			}
		}
	}
}

func read(ctx context.Context, log client.File, view client.View, chunks chan<- []*client.Run) error {
	reader, err := log.Read(ctx, view)
	if err != nil {
		return err
	}
	defer reader.Close()
	for {
		runs, err := reader.NextRuns()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		select {
		case chunks <- runs:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
