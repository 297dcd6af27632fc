package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/api"
	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

// rangeFlags are the options of a view that apply to archives too.
type rangeFlags struct {
	Record *uint64 `xor:"start" placeholder:"N" help:"Start at this record."`
	Offset *uint64 `xor:"start" placeholder:"N" help:"Start at this byte, counted since the log began."`
	Since  moment  `xor:"start" placeholder:"TIME" help:"Start at this time: RFC 3339, a date, or an age such as 10m."`
	Before *uint64 `placeholder:"N" help:"Stop before this record."`
	Until  moment  `placeholder:"TIME" help:"Stop at this time."`
	JSON   bool    `help:"Print one JSON object for each record."`
}

// recordPrinter writes runs as a view on the mount shows them.
type recordPrinter struct {
	*bufio.Writer
	json   bool
	offset *uint64 // where the bytes start, which may be within a record
}

func (f *rangeFlags) printer() recordPrinter {
	// If standard output is a pipe, a larger buffer lets it take a whole response without waiting for its
	// reader.
	_, _ = unix.FcntlInt(os.Stdout.Fd(), unix.F_SETPIPE_SZ, 1<<20)
	return recordPrinter{bufio.NewWriterSize(os.Stdout, 64<<10), f.JSON, f.Offset}
}

// print writes a run. A write error is reported by the next Flush.
func (p recordPrinter) print(run tlog.Run) {
	if p.json {
		var encoder view.JSON
		for record := range run.Records() {
			_, _ = p.Write(encoder.Append(p.AvailableBuffer(), record))
		}
		return
	}
	if p.offset != nil && *p.offset > run.Start.Offset {
		run.Data = run.Data[min(*p.offset-run.Start.Offset, uint64(len(run.Data))):]
	}
	_, _ = p.Write(run.Data)
}

type catCommand struct {
	Paths []string `arg:"" name:"path" help:"The logs to print, one after another."`
	rangeFlags
	Pointer string `xor:"start" placeholder:"NAME" help:"Start at this pointer, in whichever log of the series it is, and do not move it."`
	End     bool   `xor:"start" help:"Start at the end."`
	Series  bool   `help:"Read the logs that rotation has put before this one too and, with --follow, those after it."`
	Follow  bool   `short:"f" help:"Wait for more records, until the log closes."`
	Local   bool   `help:"Read what the node holds, with no quorum. It may be behind."`
	remote
}

func (c *catCommand) Run(ctx context.Context) error {
	view := client.View{
		Record: c.Record, Offset: c.Offset, Since: time.Time(c.Since), Pointer: c.Pointer, End: c.End,
		Before: c.Before, Until: time.Time(c.Until), Series: c.Series, Follow: c.Follow, Local: c.Local,
	}
	out := c.printer()
	err := c.withEach(ctx, c.Paths, func(log client.File) error { return printView(ctx, log, view, out) })
	if errors.Is(err, errcode.NotFound) && slices.ContainsFunc(c.Paths, isView) {
		return fmt.Errorf("%w\ngive a view's options as flags; see --help", err)
	}
	return err
}

func isView(path string) bool {
	_, _, ok := view.Split(path)
	return ok
}

func printView(ctx context.Context, log client.File, view client.View, out recordPrinter) error {
	ownEnd := uint64(math.MaxUint64)
	if view.Offset != nil && view.Series && view.Follow {
		info, err := log.Stat(ctx)
		if err != nil {
			return err
		}
		if *view.Offset >= info.BaseOffset+info.Size {
			ownEnd = info.Next
		}
	}
	reader, err := log.Read(ctx, view)
	if err != nil {
		return err
	}
	defer reader.Close()
	for err == nil {
		var runs []*client.Run
		runs, err = reader.NextRuns()
		for _, run := range runs {
			if run.First >= ownEnd { // Offsets start again in the next log of a series.
				out.offset = nil
			}
			out.print(api.UnpackRun(run))
			out.offset = nil // Only the first run can begin before it.
		}
		err = cmp.Or(out.Flush(), err)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
