package archive_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/store"
)

var testOrigin = archive.Origin{Cluster: "c1", Log: 7}

func TestRemoveInEachStore(t *testing.T) {
	eachStore(t, func(t *testing.T, url string) {
		root := locate(t, url)
		first, second := root.ForJob(testOrigin, 1), root.ForJob(testOrigin, 2)
		mixedLog(1, 1000).copyTo(t, first)
		mixedLog(1, 1000).copyTo(t, second)
		check(t, root.Store().Put(t.Context(), "c1-7-2/notes.txt", []byte("mine")))
		expectError(t, archive.Remove(t.Context(), root), archive.ErrNotFound)

		check(t, archive.Remove(t.Context(), locate(t, first.String())))
		expectError(t, archive.Remove(t.Context(), first), archive.ErrNotFound)
		expectError(t, archive.RemoveOwn(t.Context(), first, testOrigin), archive.ErrNotFound)
		check(t, archive.RemoveOwn(t.Context(), second, testOrigin))
		expectEntries(t, root.Store(), ".", store.Entry{Name: "c1-7-2", IsDir: true})
		expectEntries(t, root.Store(), "c1-7-2", store.Entry{Name: "notes.txt"})
	})
}

func TestRemoveLeavesWhatIsAnothers(t *testing.T) {
	root, _ := tempLocation(t)
	log := mixedLog(1, 1000)
	other := archive.Origin{Cluster: "c2", Log: 7}
	misplaced := root.ForJob(other, 1)
	hash := log.copyTo(t, misplaced)
	expectError(t, archive.RemoveOwn(t.Context(), misplaced, other), archive.ErrForeign, "log 7 of cluster c1")
	expectError(t, archive.RemoveOwn(t.Context(), misplaced, testOrigin), archive.ErrForeign, "not named")
	log.expectAt(t, misplaced, hash)

	check(t, root.Store().Put(t.Context(), "site/index", []byte("<html>")))
	check(t, root.Store().Put(t.Context(), "site/manifest.json", []byte("{}")))
	expectError(t, archive.Remove(t.Context(), root.Child("site")), archive.ErrNotFound)
	expectEntries(t, root.Store(), "site", store.Entry{Name: "index"}, store.Entry{Name: "manifest.json"})
}

// failingRemovals fails every removal after a number of them.
type failingRemovals struct {
	store.Store
	allowed *atomic.Int32
}

func (s failingRemovals) Remove(ctx context.Context, key string) error {
	if s.allowed.Add(-1) < 0 {
		return errors.New("interrupted")
	}
	return s.Store.Remove(ctx, key)
}

func TestAnInterruptedRemovalCanBeFinished(t *testing.T) {
	log := mixedLog(1, 9*mib)
	for removed := range int32(3) {
		root, _ := tempLocation(t)
		at := root.ForJob(testOrigin, 1)
		log.copyTo(t, at)
		allowed := new(atomic.Int32)
		allowed.Store(removed + 1)
		expectError(t, archive.Remove(t.Context(), at.Through(failingRemovals{root.Store(), allowed})), nil, "interrupted")
		_, err := archive.Open(t.Context(), at, nil, archive.NewCache(0))
		expectError(t, err, archive.ErrNotFound)
		check(t, archive.Remove(t.Context(), at))
		expectEntries(t, root.Store(), ".")
	}
}
