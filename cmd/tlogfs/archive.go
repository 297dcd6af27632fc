package main

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/audit"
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
	Verify archiveVerifyCommand `cmd:"" help:"Check every byte of the archives at or below a URL, and their chains. Needs no cluster."`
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
	Cluster    string       `json:"cluster"`
	ID         uint64       `json:"id"`
	First      uint64       `json:"first"`
	Next       uint64       `json:"next"`
	BaseOffset uint64       `json:"base-offset"`
	Size       uint64       `json:"size"`
	FirstTime  time.Time    `json:"first-time,omitzero"`
	LastTime   time.Time    `json:"last-time,omitzero"`
	Series     uint64       `json:"series,omitzero"`
	Digest     archive.Hash `json:"digest,omitzero"`
	Seal       archive.Hash `json:"seal,omitzero"`
	Previous   archive.Hash `json:"previous-seal,omitzero"`
}

func describeArchive(a archive.Listing) archiveJSON {
	out := archiveJSON{
		URL: a.Location.String(), jsonPath: newJSONPath(a.Path), Cluster: a.Cluster, ID: a.Log, Series: a.Series,
		First: a.First.Record, Next: a.End.Record, BaseOffset: a.First.Offset, Size: a.Bytes(),
		FirstTime: timeUnlessZero(a.FirstTime), LastTime: timeUnlessZero(a.LastTime), Digest: a.Digest, Previous: a.Previous.Seal,
	}
	if a.Sealed {
		out.Seal = a.Manifest
	}
	return out
}

func timeUnlessZero(unixNano int64) time.Time {
	if unixNano == 0 {
		return time.Time{}
	}
	return time.Unix(0, unixNano).UTC()
}

func formatArchiveTime(unixNano int64) string {
	if unixNano == 0 {
		return "-"
	}
	return timeUnlessZero(unixNano).Format("2006-01-02T15:04:05.000Z")
}

func (c *archiveLsCommand) Run(ctx context.Context) error {
	return withLocation(c.URL, func(at archive.Location) error {
		found, err := archive.List(ctx, at)
		audit.Sort(found)
		if c.JSON || len(found) == 0 {
			for _, a := range found {
				err = errors.Join(err, printJSON(describeArchive(a)))
			}
			return err
		}
		rows := newTable("URL", "SERIES", "FIRST", "NEXT", "SIZE", "FROM", "TO", "PATH")
		for _, a := range found {
			var series any = "-"
			if a.Series != 0 {
				series = a.Series
			}
			rows.row(a.Location, series, a.First.Record, a.End.Record, humanize.IBytes(a.Bytes()), formatArchiveTime(a.FirstTime), formatArchiveTime(a.LastTime), a.Path)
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
					bar.set(run.End().Offset-d.First.Offset, d.Bytes())
				}
			}
			return runs[len(runs)-1].End().Record < before, out.Flush()
		})
	})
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
