package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// Listing is a finished archive.
type Listing struct {
	Summary
	// Location is valid until the location that was searched is closed.
	Location Location
}

// Describe returns the finished archive at a location.
func Describe(ctx context.Context, at Location) (Listing, error) {
	m, err := at.readManifest(ctx)
	if err != nil {
		return Listing{}, err
	}
	return Listing{m.summary(), at}, nil
}

// List returns the finished archives at or below a location, in name order. If some cannot be read, it
// returns the others together with the error.
func List(ctx context.Context, at Location) ([]Listing, error) {
	var s Survey
	err := s.Add(ctx, at)
	return s.Archives, err
}

// Survey is what has been found in some locations.
type Survey struct {
	Archives []Listing
	// WithReceipts are the directories that have the receipt of an expired archive.
	WithReceipts []Location
}

// Add searches at and below a location, in name order. It goes on after an archive that cannot be read.
func (s *Survey) Add(ctx context.Context, at Location) error {
	entries, err := at.Entries(ctx)
	if err != nil {
		return err
	}
	at = Location{root: at.root, dir: at.dir}
	if slices.ContainsFunc(entries, isReceipt) {
		s.WithReceipts = append(s.WithReceipts, at)
	}
	has := func(name string) bool { return slices.Contains(entries, store.Entry{Name: name}) }
	// Other programs may share the root, and have a manifest.json of their own.
	if has(manifestName) && (has(indexName) || has(partName(0))) {
		var found Listing
		if found, err = Describe(ctx, at); err == nil {
			s.Archives = append(s.Archives, found)
		}
	}
	for _, entry := range entries {
		if errors.Is(err, ErrTimeout) || err != nil && ctx.Err() != nil {
			break
		}
		if entry.IsDir {
			err = errors.Join(err, s.Add(ctx, Location{root: at.root, dir: at.key(entry.Name)}))
		}
	}
	return err
}

// Entries returns what is directly in a location, in name order.
func (l Location) Entries(ctx context.Context) ([]store.Entry, error) {
	entries, err := l.root.store.List(ctx, l.dir)
	if err != nil {
		return nil, fmt.Errorf("list %v: %w", l, err)
	}
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, nil
}
