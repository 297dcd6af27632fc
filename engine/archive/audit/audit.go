// Package audit follows the chains that the archives of a series form, and finds those that are missing or out of place.
//
// It reads only manifests and receipts. What it finds vouches for the records once each archive has also passed [Verify].
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
)

// Options say what is to be proved.
type Options struct {
	// Seal, if set, is that of an archive that must be there, with all those before it that have not expired.
	Seal *archive.Hash
	// Since excuses the absence of an archive whose records are all older.
	Since time.Time
}

// Start is why a chain goes no further back.
type Start int

// The reasons.
const (
	// Unlinked is for an archive that has no link. Its Break says why, unless it is the first of its series.
	Unlinked Start = iota
	// Expired says that the archive before has a receipt.
	Expired
	// Excused says that the archive before is missing, and older than Options.Since.
	Excused
	// NotFound says that the archive before is missing, or was not searched for. It is never the case under a seal.
	NotFound
)

// Chain is archives of which each has the seal of the one before.
type Chain struct {
	Archives []archive.Listing // oldest first
	Start    Start
}

// Audit is what has been found. Its locations are valid until it and those that were searched are closed.
type Audit struct {
	// Archives are those whose contents are to be verified. Under a seal they are only those of its series.
	Archives []archive.Listing
	// Chains has one chain under a seal, and otherwise one for each archive of a series that no other links to.
	Chains []Chain
	// Uncovered are those of Archives for which the seal does not vouch.
	Uncovered []archive.Listing

	options Options
	survey  archive.Survey
	bySeal  map[archive.Hash]archive.Listing
	byName  map[string][]archive.Listing
	parents []archive.Location
}

// New returns an audit that has yet to run. The caller closes it.
func New(options Options) *Audit {
	return &Audit{options: options, bySeal: map[archive.Hash]archive.Listing{}, byName: map[string][]archive.Listing{}}
}

// Run searches some locations, each an archive or a place with archives below it, and follows the chains. It goes on after a failure.
func (a *Audit) Run(ctx context.Context, places ...archive.Location) (err error) {
	for _, at := range places {
		err = errors.Join(err, a.search(ctx, at))
	}
	for _, found := range a.survey.Archives {
		a.bySeal[found.Manifest] = found
		a.byName[found.Location.Name()] = append(a.byName[found.Location.Name()], found)
	}
	if a.options.Seal != nil {
		return errors.Join(err, a.followSeal(ctx, *a.options.Seal))
	}
	return errors.Join(err, a.followAll(ctx))
}

// Close releases the locations that the audit has opened.
func (a *Audit) Close() (err error) {
	for _, at := range a.parents {
		err = errors.Join(err, at.Close())
	}
	return err
}

// Verify checks every byte of an archive against the manifest that the audit has seen.
func Verify(ctx context.Context, found archive.Listing, progress func(doneBytes uint64)) error {
	reader, err := archive.Open(ctx, found.Location, found.Manifest[:], archive.NewCache(0))
	if err != nil {
		return err
	}
	return reader.Verify(ctx, progress)
}

func (a *Audit) search(ctx context.Context, at archive.Location) error {
	// The location itself is tried first, because a listing would skip an archive that has lost everything but its manifest.
	found, err := archive.Describe(ctx, at)
	if err == nil {
		a.survey.Archives = append(a.survey.Archives, found)
	}
	if !errors.Is(err, archive.ErrNotFound) {
		return err
	}
	return a.survey.Add(ctx, at)
}

func (a *Audit) followAll(ctx context.Context) (failures error) {
	a.Archives = a.survey.Archives
	followed := map[archive.Hash]bool{}
	for _, found := range a.Archives {
		followed[found.Previous.Seal] = true
	}
	for _, found := range a.Archives {
		if followed[found.Manifest] || !found.Linked() && found.Break == "" {
			continue
		}
		followed[found.Manifest] = true
		chain, err := a.follow(ctx, found)
		failures = errors.Join(failures, err)
		a.Chains = append(a.Chains, chain)
	}
	return failures
}

func (a *Audit) followSeal(ctx context.Context, seal archive.Hash) error {
	newest, found := a.bySeal[seal]
	if !found || !newest.Sealed {
		return fmt.Errorf("%w: no archive here has the seal %v: the one that had it is missing or has been changed", archive.ErrDamaged, seal)
	}
	chain, err := a.follow(ctx, newest)
	a.Chains = []Chain{chain}
	covered := map[archive.Hash]bool{}
	for _, member := range chain.Archives {
		covered[member.Manifest] = true
		err = errors.Join(err, a.checkNotReplaced(member.DirName(), member.Manifest))
		if _, surveyed := a.bySeal[member.Manifest]; !surveyed {
			a.Archives = append(a.Archives, member)
		}
	}
	for _, other := range a.survey.Archives {
		if covered[other.Manifest] || other.SameSeries(newest.Description) {
			a.Archives = append(a.Archives, other)
		}
		if !covered[other.Manifest] && other.SameSeries(newest.Description) {
			a.Uncovered = append(a.Uncovered, other)
		}
	}
	Sort(a.Archives)
	return err
}

// checkNotReplaced refuses a forgery that has an archive's name, even if the archive itself has been hidden nearby.
func (a *Audit) checkNotReplaced(name string, seal archive.Hash) error {
	for _, namesake := range a.byName[name] {
		if namesake.Manifest != seal {
			return replaced(namesake, seal)
		}
	}
	return nil
}

func replaced(found archive.Listing, seal archive.Hash) error {
	return fmt.Errorf("%w at %v: it has been changed or replaced: its seal is %v and should be %v", archive.ErrDamaged, found.Location, found.Manifest, seal)
}

// follow returns as much of the chain that ends with an archive as it can find.
func (a *Audit) follow(ctx context.Context, newest archive.Listing) (chain Chain, err error) {
	for at := &newest; at != nil; at, chain.Start, err = a.previous(ctx, *at) {
		chain.Archives = append(chain.Archives, *at)
	}
	slices.Reverse(chain.Archives)
	return chain, err
}

// previous returns the archive that another links to, or else why there is none.
func (a *Audit) previous(ctx context.Context, of archive.Listing) (*archive.Listing, Start, error) {
	link := of.Previous
	if !of.Linked() {
		return nil, Unlinked, nil
	}
	if found, ok := a.bySeal[link.Seal]; ok {
		return &found, 0, nil
	}
	beside, err := of.Location.Parent()
	if err != nil {
		return nil, NotFound, err
	}
	a.parents = append(a.parents, beside)
	switch found, err := archive.Describe(ctx, beside.Child(link.Name)); {
	case err == nil && found.Manifest == link.Seal:
		return &found, 0, nil
	case err == nil:
		return nil, NotFound, replaced(found, link.Seal)
	case !errors.Is(err, archive.ErrNotFound):
		return nil, NotFound, err
	}
	for _, dir := range append([]archive.Location{beside}, a.survey.WithReceipts...) {
		if expired, err := archive.HasExpired(ctx, dir, of.Description); expired || err != nil {
			return nil, Expired, err
		}
	}
	start, err := a.judgeAbsence(of)
	return nil, start, err
}

// judgeAbsence decides about an archive whose predecessor has gone without a receipt. With no seal, that is
// damage only in the middle of a series, because users may have deleted old archives themselves.
func (a *Audit) judgeAbsence(of archive.Listing) (Start, error) {
	link := of.Previous
	older := func(other archive.Listing) bool { return other.SameSeries(of.Description) && other.Log < of.Log }
	switch {
	case time.Unix(0, link.LastTime).Before(a.options.Since):
		return Excused, nil
	case a.options.Seal == nil && (link.Elsewhere != "" || !slices.ContainsFunc(a.survey.Archives, older)):
		return NotFound, nil
	case link.Elsewhere != "":
		return NotFound, fmt.Errorf("%w: the one before %v is not here; give its URL too, which was %s", archive.ErrDamaged, of.Location, link.Elsewhere)
	}
	return NotFound, fmt.Errorf("%w: the one before %v is missing, and the cluster did not let it expire: %s, which ended before record %d, at %s",
		archive.ErrDamaged, of.Location, link.Name, link.EndRecord, time.Unix(0, link.LastTime).UTC().Format(time.RFC3339Nano))
}

// Sort puts the archives of each series together and in order. Those of no series come first, by log.
func Sort(archives []archive.Listing) {
	slices.SortStableFunc(archives, func(a, b archive.Listing) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Series, b.Series), cmp.Compare(a.Log, b.Log), cmp.Compare(a.Job, b.Job))
	})
}
