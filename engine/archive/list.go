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
	URL         string
	Description Description
	// Location is valid until the location that was given to List is closed.
	Location Location
}

// List returns the finished archives at or below a location, in name order. If some cannot be read, it
// returns the others together with the error.
func List(ctx context.Context, at Location) (found []Listing, err error) {
	entries, err := at.root.store.List(ctx, at.dir)
	if err != nil {
		return nil, fmt.Errorf("list %v: %w", at, err)
	}
	has := func(name string) bool { return slices.Contains(entries, store.Entry{Name: name}) }
	// Other programs may share the root, and have a manifest.json of their own.
	if has(manifestName) && (has(indexName) || has(partName(0))) {
		var m manifest
		if m, err = at.readManifest(ctx); err == nil {
			found = append(found, Listing{at.String(), m.Description, Location{root: at.root, dir: at.dir}})
		}
	}
	slices.SortFunc(entries, func(a, b store.Entry) int { return strings.Compare(a.Name, b.Name) })
	for _, entry := range entries {
		if errors.Is(err, ErrTimeout) || err != nil && ctx.Err() != nil {
			break
		}
		if entry.IsDir {
			below, failure := List(ctx, Location{root: at.root, dir: at.key(entry.Name)})
			found = append(found, below...)
			err = errors.Join(err, failure)
		}
	}
	return found, err
}
