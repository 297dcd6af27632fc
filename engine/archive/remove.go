package archive

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

const removalsInFlight = 8

// Origin names a log among those of all clusters.
type Origin struct {
	Cluster string
	Log     uint64
}

func (o Origin) dirPrefix() string { return fmt.Sprintf("%s-%d-", o.Cluster, o.Log) }

func (o Origin) dirName(job uint64) string { return fmt.Sprint(o.dirPrefix(), job) }

// ForJob returns the location one level down to which a job copies a log.
func (l Location) ForJob(of Origin, job uint64) Location {
	return l.Child(of.dirName(job))
}

// Remove deletes the archive at a location, or the remains of an unfinished one. It deletes no other file and
// nothing in a directory below. If there is nothing to delete, the error is ErrNotFound.
//
// The manifest goes first, so an interrupted call leaves an unfinished archive, which another call removes.
func Remove(ctx context.Context, at Location) error {
	objects, err := at.listObjects(ctx)
	if err != nil {
		return err
	}
	ours, err := at.holdsArchive(ctx, objects)
	if err != nil {
		return err
	}
	if !ours {
		return at.errNothingToRemove()
	}
	return at.removeObjects(ctx, objects)
}

// RemoveOwn is like [Remove], but only for what a job of the given log has written. It refuses anything else
// with ErrForeign.
func RemoveOwn(ctx context.Context, at Location, of Origin) error {
	objects, err := at.listOwnObjects(ctx, of)
	if err != nil {
		return err
	}
	// With no objects, this still removes the directory that an interrupted call has left.
	if err := at.removeObjects(ctx, objects); err != nil || len(objects) > 0 {
		return err
	}
	return at.errNothingToRemove()
}

func (l Location) errNothingToRemove() error {
	return fmt.Errorf("%w: there is no archive at %v, finished or not", ErrNotFound, l)
}

func (l Location) listOwnObjects(ctx context.Context, of Origin) ([]string, error) {
	// Unfinished remains have no manifest, so only the directory's name says whose they are.
	if !strings.HasPrefix(l.Name(), escapeName(of.dirPrefix())) {
		return nil, fmt.Errorf("%w: %v is not named for log %d of cluster %s", ErrForeign, l, of.Log, of.Cluster)
	}
	objects, err := l.listObjects(ctx)
	if err != nil || !slices.Contains(objects, manifestName) {
		return objects, err
	}
	m, err := l.readManifest(ctx)
	if errors.Is(err, store.ErrCold) { // The directory's name alone must show whose it is, or an archive in Glacier could never expire.
		return objects, nil
	} else if err != nil {
		return nil, err
	}
	if m.Cluster != of.Cluster || m.Log != of.Log {
		return nil, fmt.Errorf("%w: %v holds log %d of cluster %s", ErrForeign, l, m.Log, m.Cluster)
	}
	return objects, nil
}

var partNames = regexp.MustCompile(`^[0-9]{10}\.zst$`)

// listObjects returns the names in a location that an archive's objects or uploads can have.
func (l Location) listObjects(ctx context.Context) (names []string, err error) {
	entries, err := l.Entries(ctx)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := entry.Name
		if !entry.IsDir && (name == manifestName || name == indexName || partNames.MatchString(name) || strings.HasPrefix(name, store.TempPrefix)) {
			names = append(names, name)
		}
	}
	return names, nil
}

// holdsArchive reports whether tlogfs wrote any of the objects. Their names do not prove that, because other
// programs may share the store.
func (l Location) holdsArchive(ctx context.Context, objects []string) (bool, error) {
	onlyUploads := len(objects) > 0
	for _, name := range objects {
		if strings.HasPrefix(name, store.TempPrefix) {
			continue
		}
		onlyUploads = false
		start, err := object{l, name}.readUpTo(ctx, int64(headBytes))
		if err != nil {
			return false, object{l, name}.failed(err)
		}
		isPart := len(start) > skippableHeaderBytes && strings.HasPrefix(string(start[skippableHeaderBytes:]), headMagic)
		if isPart || strings.HasPrefix(string(start), `{"format":"`+manifestFormat+`"`) {
			return true, nil
		}
	}
	return onlyUploads, nil
}

func (l Location) removeObjects(ctx context.Context, objects []string) error {
	// The index goes before the parts, because on its own it could not be recognised as part of an archive.
	first := []string{manifestName, indexName}
	for _, name := range first {
		if !slices.Contains(objects, name) {
			continue
		}
		if err := (object{l, name}).remove(ctx); err != nil {
			return err
		}
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(removalsInFlight)
	for _, name := range objects {
		if !slices.Contains(first, name) {
			group.Go(func() error { return object{l, name}.remove(groupCtx) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if l.dir == "." && !l.root.located { // A node's root stays.
		return nil
	}
	if err := l.root.store.RemoveDir(ctx, l.dir); err != nil {
		return fmt.Errorf("remove %v: %w", l, err)
	}
	return nil
}
