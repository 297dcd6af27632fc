package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/meta"
)

func describeSeries(s *engine.SeriesStatus) string {
	switch {
	case s == nil:
		return ""
	case s.Logs == 0:
		return "goes on in " + s.Newest + ", whose status lists its logs"
	}
	text := english.Plural(s.Logs, "log", "")
	if s.Missing > 0 {
		text += ", with " + english.Plural(s.Missing, "gap", "") + " where logs have been deleted"
	}
	return text
}

func printParts(s *engine.SeriesStatus) error {
	if s == nil || len(s.Parts) == 0 {
		return nil
	}
	fmt.Println()
	rows := newTable("LOG", "STATE", "FIRST", "NEXT", "SIZE", "FROM", "TO", "WHERE")
	for i, p := range s.Parts {
		if i == meta.OldestPartsListed && s.Unlisted > 0 {
			rows.row(fmt.Sprintf("(%d more)", s.Unlisted), "", "", "", "", "", "", "")
		}
		where := cmp.Or(p.ArchivedTo, strings.Join(p.Nodes, ","), "-")
		rows.row(p.Path, p.State, p.First, p.Next, humanize.IBytes(p.Size), partTime(p.FirstTime), partTime(p.LastTime), where)
	}
	return rows.Flush()
}

func partTime(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}
