package archiver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

const (
	// MaxURLBytes bounds the URL of a destination.
	MaxURLBytes = 1024
	// A destination that does not answer this soon is refused.
	checkTimeout = 10 * time.Second
)

// resolve finds the place for a new copy. In a cluster a node's own data directory is no such
// place: a rebuilt replica gets no records of an archived log, so that one disk would be the last copy.
func (a *Archiver) resolve(url string) (archive.Location, error) {
	if a.DefaultRoot && a.HasPeers() {
		return archive.Location{}, fmt.Errorf("%w: %s is in a cluster, and was started without --archive-root", archive.ErrOutsideRoots, a.NodeName)
	}
	return a.Roots.Resolve(url)
}

// StoreOf returns the URL of the root that a destination is under, or "" if there is none.
func (a *Archiver) StoreOf(url string) string {
	at, err := a.Roots.Resolve(url)
	if err != nil {
		return ""
	}
	return at.Root().String()
}

// Destination proves that a copy could be written to a URL, and returns that place.
func (a *Archiver) Destination(ctx context.Context, url string) (archive.Location, error) {
	if len(url) > MaxURLBytes {
		return archive.Location{}, errcode.Invalid.New("a URL may have %d bytes", MaxURLBytes)
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	at, err := a.resolve(url)
	if err == nil {
		err = at.Check(ctx)
	}
	if err != nil {
		return archive.Location{}, WithCode(err)
	}
	return at, nil
}

// CheckDestination is Destination, and returns the URL in a form that is safe to replicate.
func (a *Archiver) CheckDestination(ctx context.Context, url string) (string, error) {
	switch at, err := a.Destination(ctx, url); {
	case err != nil:
		return "", err
	case url == "" || strings.EqualFold(url, "default"):
		return "default", nil // Whichever node runs the job uses its own first root.
	default:
		return at.String(), nil
	}
}

// WithCode gives an error of package archive the code that users are to see.
func WithCode(err error) error {
	code := errcode.Unavailable
	switch {
	case errors.Is(err, archive.ErrDamaged):
		code = errcode.Damaged
	case errors.Is(err, archive.ErrOutsideRoots), errors.Is(err, archive.ErrDenied):
		code = errcode.Denied
	case errors.Is(err, archive.ErrBadURL), errors.Is(err, archive.ErrVersion), errors.Is(err, archive.ErrUnsuitable):
		code = errcode.Invalid
	case errors.Is(err, archive.ErrNotFound):
		code = errcode.NotFound
	}
	return code.New("%v", err)
}
