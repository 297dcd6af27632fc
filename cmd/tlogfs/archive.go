package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	archiveCacheBytes = 64 << 20
	archiveReadBytes  = 1 << 20
)

type archiveCommand struct {
	Start  archiveStartCommand  `cmd:"" default:"withargs" help:"Move a closed log to an archive. The word 'start' may be left out."`
	Ls     archiveLsCommand     `cmd:"" help:"List the archives at or below a URL. Needs no cluster."`
	Cat    archiveCatCommand    `cmd:"" help:"Print the records of an archive. Needs no cluster."`
	Verify archiveVerifyCommand `cmd:"" help:"Check every byte of the archives at or below a URL. Needs no cluster."`
	Rm     archiveRmCommand     `cmd:"" help:"Delete an archive, or the remains of an unfinished one. Needs no cluster."`
}

func withLocation(url string, use func(archive.Location) error) error {
	at, err := archive.Locate(url)
	if err != nil {
		return err
	}
	defer at.Close()
	return use(at)
}

// withArchive opens the archive at a URL, or the only one below it.
func withArchive(ctx context.Context, url string, use func(*archive.Reader) error) error {
	return withLocation(url, func(at archive.Location) error {
		cache := archive.NewCache(archiveCacheBytes)
		reader, err := archive.Open(ctx, at, nil, cache)
		if errors.Is(err, archive.ErrNotFound) {
			var found []archive.Listing
			if found, err = findArchives(ctx, at); err == nil && len(found) > 1 {
				return errcode.Invalid.New("there are %d archives below %v; choose one with 'tlogfs archive ls'", len(found), at)
			} else if err == nil {
				reader, err = archive.Open(ctx, found[0].Location, nil, cache)
			}
		}
		if err != nil {
			return err
		}
		return use(reader)
	})
}

// findArchives is archive.List, except that it fails if there is no archive.
func findArchives(ctx context.Context, at archive.Location) ([]archive.Listing, error) {
	found, err := archive.List(ctx, at)
	if err == nil && len(found) == 0 {
		return nil, errcode.NotFound.New("there is no finished archive at or below %v", at)
	}
	return found, err
}

// readArchive passes an archive's runs to visit, from the record sought until the end or until visit returns
// false.
func readArchive(ctx context.Context, reader *archive.Reader, seek tlog.Seek, visit func([]tlog.Run) (more bool, err error)) error {
	for {
		runs, err := reader.Read(ctx, seek, archiveReadBytes)
		if err != nil || len(runs) == 0 {
			return err
		}
		seek = tlog.AtRecord(runs[len(runs)-1].End().Record)
		if more, err := visit(runs); err != nil || !more {
			return err
		}
	}
}

type archiveLsCommand struct {
	URL  string `arg:"" help:"file:///path, s3://bucket/prefix or hdfs://namenode:port/path."`
	JSON bool   `help:"Print one JSON object for each archive."`
}

type archiveJSON struct {
	URL string `json:"url"`
	jsonPath
	Cluster    string `json:"cluster"`
	ID         uint64 `json:"id"`
	First      uint64 `json:"first"`
	Next       uint64 `json:"next"`
	BaseOffset uint64 `json:"base-offset"`
	Size       uint64 `json:"size"`
}

func archiveBytes(d archive.Description) uint64 { return d.End.Offset - d.First.Offset }

func (c *archiveLsCommand) Run(ctx context.Context) error {
	return withLocation(c.URL, func(at archive.Location) error {
		found, err := archive.List(ctx, at)
		if c.JSON || len(found) == 0 {
			for _, a := range found {
				d := a.Description
				err = errors.Join(err, printJSON(archiveJSON{a.URL, newJSONPath(d.Path), d.Cluster, d.Log, d.First.Record, d.End.Record, d.First.Offset, archiveBytes(d)}))
			}
			return err
		}
		rows := newTable("URL", "FIRST", "NEXT", "SIZE", "PATH")
		for _, a := range found {
			d := a.Description
			rows.row(a.URL, d.First.Record, d.End.Record, humanize.IBytes(archiveBytes(d)), d.Path)
		}
		return errors.Join(err, rows.Flush())
	})
}

type archiveCatCommand struct {
	URL string `arg:"" help:"An archive, or a place with exactly one below it."`
	rangeFlags
}

func (c *archiveCatCommand) start(first tlog.Position) (tlog.Seek, error) {
	switch {
	case c.Record != nil && *c.Record < first.Record, c.Offset != nil && *c.Offset < first.Offset:
		return tlog.Seek{}, errcode.Trimmed.New("the archive begins at record %d, offset %d", first.Record, first.Offset)
	case c.Record != nil:
		return tlog.AtRecord(*c.Record), nil
	case c.Offset != nil:
		return tlog.AtOffset(*c.Offset), nil
	case !time.Time(c.Since).IsZero():
		return tlog.AtTime(time.Time(c.Since).UnixNano()), nil
	}
	return tlog.AtRecord(first.Record), nil
}

func (c *archiveCatCommand) Run(ctx context.Context) error {
	return withArchive(ctx, c.URL, func(reader *archive.Reader) error {
		d := reader.Description()
		seek, err := c.start(d.First)
		if err != nil {
			return err
		}
		out := c.printer()
		before := *cmp.Or(c.Before, &d.End.Record)
		until := time.Time(c.Until)
		bar := progress{description: "reading", bytes: true}
		defer bar.clear()
		return readArchive(ctx, reader, seek, func(runs []tlog.Run) (bool, error) {
			for _, run := range runs {
				if run.Start.Record >= before || !until.IsZero() && run.Time >= until.UnixNano() {
					return false, out.Flush()
				}
				if run.End().Record > before {
					run, _ = run.Cut(before - run.Start.Record)
				}
				out.print(run)
				if !stdoutIsTerminal {
					bar.set(run.End().Offset-d.First.Offset, archiveBytes(d))
				}
			}
			return runs[len(runs)-1].End().Record < before, out.Flush()
		})
	})
}

type archiveVerifyCommand struct {
	URL string `arg:"" help:"An archive, or a place with archives below it."`
}

func (c *archiveVerifyCommand) Run(ctx context.Context) error {
	return withLocation(c.URL, func(at archive.Location) error {
		cache := archive.NewCache(archiveCacheBytes)
		// The URL itself is tried first, because a listing would skip an archive that has lost everything but
		// its manifest.
		reader, err := archive.Open(ctx, at, nil, cache)
		if err == nil {
			return verifyArchive(ctx, at, reader)
		} else if !errors.Is(err, archive.ErrNotFound) {
			return err
		}
		found, failures := findArchives(ctx, at)
		for i := 0; i < len(found) && ctx.Err() == nil; i++ {
			if reader, err = archive.Open(ctx, found[i].Location, nil, cache); err == nil {
				err = verifyArchive(ctx, found[i].Location, reader)
			}
			failures = errors.Join(failures, err)
		}
		return cmp.Or(failures, ctx.Err())
	})
}

func verifyArchive(ctx context.Context, at archive.Location, reader *archive.Reader) error {
	d := reader.Description()
	bar := progress{description: "verifying", bytes: true}
	err := reader.Verify(ctx, func(done uint64) { bar.set(done, archiveBytes(d)) })
	bar.clear()
	if err == nil {
		_, err = fmt.Printf("%s: ok, %d records, %s\n", shown(at.String()), d.End.Record-d.First.Record, humanize.IBytes(archiveBytes(d)))
	}
	return err
}

type archiveRmCommand struct {
	URL string `arg:"" help:"The archive's own URL. Nothing in a directory below it is deleted."`
}

func (c *archiveRmCommand) Help() string {
	return "No cluster is asked. If a log still has its records in the archive, they are lost."
}

func (c *archiveRmCommand) Run(ctx context.Context) error {
	return withLocation(c.URL, func(at archive.Location) error { return archive.Remove(ctx, at) })
}
