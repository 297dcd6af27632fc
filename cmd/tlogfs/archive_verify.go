package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/audit"
	"github.com/tlogfs/tlogfs/engine/backup"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

type archiveVerifyCommand struct {
	URLs  []string `arg:"" name:"url" help:"An archive, or a place with archives below it. Give several if a series has had several destinations."`
	Seal  *string  `placeholder:"HEX" help:"Prove that the archive with this user.tlog.seal, and all before it, are as the cluster wrote them."`
	Since moment   `placeholder:"TIME" help:"Accept that archives with only older records are missing."`
}

func (c *archiveVerifyCommand) options() (audit.Options, error) {
	options := audit.Options{Since: time.Time(c.Since)}
	if c.Seal == nil {
		return options, nil
	}
	options.Seal = new(archive.Hash)
	if err := options.Seal.UnmarshalText([]byte(strings.TrimSpace(*c.Seal))); err != nil {
		return options, usageError{fmt.Errorf("--seal: %w", err)}
	}
	return options, nil
}

func (c *archiveVerifyCommand) Run(ctx context.Context) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	var places []archive.Location
	for _, url := range c.URLs {
		at, err := archive.Locate(url)
		if err != nil {
			return err
		}
		defer at.Close()
		places = append(places, at)
	}
	found := audit.New(options)
	defer found.Close()
	failures := found.Run(ctx, places...)
	for i := 0; i < len(found.Archives) && ctx.Err() == nil; i++ {
		failures = errors.Join(failures, verifyArchive(ctx, found.Archives[i]))
	}
	var snapshots int
	if options.Seal == nil && failures == nil {
		snapshots, failures = checkBackups(ctx, places)
	}
	if err := cmp.Or(failures, ctx.Err()); err != nil {
		return err
	}
	if len(found.Archives)+snapshots == 0 {
		return errcode.NotFound.New("there is no finished archive at or below %v", places[0])
	}
	for _, chain := range found.Chains {
		printChain(chain)
	}
	for _, other := range found.Uncovered {
		fmt.Printf("%s is of the same series, and the seal does not vouch for it\n", shown(other.Location.String()))
	}
	return nil
}

// checkBackups finds the pieces that are missing from the backups at or directly below some locations.
func checkBackups(ctx context.Context, places []archive.Location) (whole int, failures error) {
	var backups []backup.Backup
	for _, at := range places {
		found, err := backup.Find(ctx, at)
		backups = append(backups, found...)
		failures = errors.Join(failures, err)
	}
	for _, b := range backups {
		switch snapshot, err := b.Check(ctx); {
		case err == nil:
			whole++
			fmt.Printf("%s: snapshot %d has all its records\n", shown(b.String()), snapshot.Number)
		case errors.Is(err, archive.ErrNotFound) && !errors.Is(err, archive.ErrDamaged):
			fmt.Printf("%s: no export has finished\n", shown(b.String()))
		default:
			failures = errors.Join(failures, err)
		}
	}
	return whole, failures
}

func verifyArchive(ctx context.Context, a archive.Listing) error {
	bar := progress{description: "verifying", bytes: true}
	err := audit.Verify(ctx, a, func(done uint64) { bar.set(done, a.Bytes()) })
	bar.clear()
	if err != nil {
		return err
	}
	var note string
	if !a.Sealed {
		note = "; only by CRC, as it is of version 1"
	}
	_, err = fmt.Printf("%s: ok, %d records, %s%s\n", shown(a.Location.String()), a.End.Record-a.First.Record, humanize.IBytes(a.Bytes()), note)
	return err
}

func printChain(chain audit.Chain) {
	oldest, newest := chain.Archives[0], chain.Archives[len(chain.Archives)-1]
	fmt.Printf("seal %v: a chain of %s up to %s, from record %d to before %d\n", newest.Manifest,
		english.Plural(len(chain.Archives), "archive", ""), shown(newest.Path), oldest.First.Record, newest.End.Record)
	fmt.Printf("  it starts with %s: %s\n", shown(oldest.Path), describeStart(chain.Start, oldest))
	for _, a := range chain.Archives {
		if a.Linked() && a.Previous.EndRecord < a.First.Record {
			fmt.Printf("  records %d to %d were trimmed or deleted, and are in none of its archives\n", a.Previous.EndRecord, a.First.Record-1)
		}
	}
}

var breaks = map[archive.Break]string{
	"":                             "that is the first log of its series",
	archive.PredecessorGone:        "the logs before it had been deleted when it was archived",
	archive.PredecessorNotArchived: "the log before it had not been archived when it was",
	archive.PredecessorNotSealed:   "the archive before it is of version 1, which has no seal",
}

func describeStart(start audit.Start, oldest archive.Listing) string {
	link := oldest.Previous
	before := fmt.Sprintf("the archive before it, which reached %s,", formatArchiveTime(link.LastTime))
	switch start {
	case audit.Expired:
		return before + " has expired"
	case audit.Excused:
		return before + " is missing, as --since allows"
	case audit.NotFound:
		return before + " is not here: " + shown(cmp.Or(link.Elsewhere, link.Name))
	case audit.Unlinked:
	}
	if oldest.Series == 0 {
		return "that is an export, which is chained to nothing"
	}
	return cmp.Or(breaks[oldest.Break], shown(string(oldest.Break)))
}
