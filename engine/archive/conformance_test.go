package archive_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/archive/store"
)

func randomBytes(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func expectRange(t *testing.T, s store.Store, key string, data []byte, offset, length int) {
	t.Helper()
	body, size, err := s.Get(t.Context(), key, int64(offset), int64(length))
	check(t, err)
	got, err := io.ReadAll(body)
	check(t, errors.Join(err, body.Close()))
	if want := data[min(offset, len(data)):min(offset+length, len(data))]; size != int64(len(data)) || !bytes.Equal(got, want) {
		t.Errorf("Get(%q, %d, %d) = %d bytes of %d, want the right %d of %d", key, offset, length, len(got), size, len(want), len(data))
	}
}

func expectEntries(t *testing.T, s store.Store, dir string, want ...store.Entry) {
	t.Helper()
	got, err := s.List(t.Context(), dir)
	check(t, err)
	slices.SortFunc(got, func(a, b store.Entry) int { return strings.Compare(a.Name, b.Name) })
	if !slices.Equal(got, want) {
		t.Errorf("List(%q) = %v, want %v", dir, got, want)
	}
}

// conformance is what every store must do. Each case gets an empty root.
var conformance = map[string]func(*testing.T, store.Store){
	"ranges": func(t *testing.T, s store.Store) {
		data := randomBytes(300_001)
		check(t, s.Put(t.Context(), "a/b/object", data))
		for _, offset := range []int{0, 1, 65_535, 299_990, 300_000, 300_001, 400_000} {
			for _, length := range []int{1, 700, mib} {
				expectRange(t, s, "a/b/object", data, offset, length)
			}
		}
	},
	"empty object": func(t *testing.T, s store.Store) {
		check(t, s.Put(t.Context(), "empty", nil))
		expectRange(t, s, "empty", nil, 0, 10)
	},
	"missing object": func(t *testing.T, s store.Store) {
		_, _, err := s.Get(t.Context(), "no/object", 0, 1)
		expectError(t, err, store.ErrNoObject)
	},
	"no overwriting": func(t *testing.T, s store.Store) {
		check(t, s.Put(t.Context(), "key", []byte("first")))
		expectError(t, s.Put(t.Context(), "key", randomBytes(9*mib)), store.ErrExists)
		expectRange(t, s, "key", []byte("first"), 0, 100)
		expectEntries(t, s, ".", store.Entry{Name: "key"})
	},
	"racing puts": func(t *testing.T, s store.Store) {
		data := randomBytes(mib)
		var group errgroup.Group
		for range 4 {
			group.Go(func() error {
				if err := s.Put(t.Context(), "dir/key", data); !errors.Is(err, store.ErrExists) {
					return err
				}
				return nil
			})
		}
		check(t, group.Wait())
		expectRange(t, s, "dir/key", data, 0, 2*mib)
		expectEntries(t, s, "dir", store.Entry{Name: "key"})
	},
	"listing": func(t *testing.T, s store.Store) {
		const odd = "é %41+?#&"
		for _, key := range []string{"d/one", "d/" + odd + "/two", "dd/three"} {
			check(t, s.Put(t.Context(), key, []byte(key)))
			expectRange(t, s, key, []byte(key), 0, 100)
		}
		check(t, s.Sweep(t.Context(), "d"))
		expectEntries(t, s, "d", store.Entry{Name: "one"}, store.Entry{Name: odd, IsDir: true})
		expectEntries(t, s, "absent")
	},
	"probe leaves nothing": func(t *testing.T, s store.Store) {
		check(t, s.Probe(t.Context(), "deep/down"))
		expectEntries(t, s, ".")
	},
	"cancelled": func(t *testing.T, s store.Store) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		check(t, s.Put(ctx, "key", randomBytes(mib)))
		body, _, err := s.Get(ctx, "key", 0, mib)
		check(t, err)
		defer body.Close()
		cancel()
		_, err = io.ReadAll(body)
		expectError(t, err, context.Canceled)
		_, err = s.List(ctx, ".")
		expectError(t, err, context.Canceled)
	},
}

func TestStoreConformance(t *testing.T) {
	for name, test := range conformance {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(t *testing.T, root string) { test(t, locate(t, root).Store()) })
		})
	}
}

func TestArchiveInEachStore(t *testing.T) {
	large, small := mixedLog(3, 20*mib), mixedLog(4, 1000)
	eachStore(t, func(t *testing.T, url string) {
		roots, err := archive.NewRoots([]string{url})
		check(t, err)
		defer roots.Close()
		root, err := roots.Resolve("default")
		check(t, err)
		first, second, unfinished := root.Child("a"), root.Child("b").Child("é ?"), root.Child("c")
		check(t, first.Check(t.Context()))
		hash := large.copyTo(t, first)
		small.copyTo(t, second)

		// An interrupted attempt does not count as an archive until another attempt finishes it.
		var saved archive.Progress
		_, err = archive.Copy(t.Context(), unfinished, large.description(), saved, large.source(1), func(p archive.Progress) error {
			saved = p
			return errDeposed
		})
		expectError(t, err, errDeposed)
		_, err = archive.Open(t.Context(), unfinished, nil, archive.NewCache(0))
		expectError(t, err, archive.ErrNotFound)
		found, err := archive.List(t.Context(), root)
		check(t, err)
		if want := []archive.Listing{{Summary: open(t, first, nil).Summary(), Location: first}, {Summary: open(t, second, nil).Summary(), Location: second}}; !slices.Equal(found, want) {
			t.Fatalf("List = %+v, want %+v", found, want)
		}
		_, err = archive.Copy(t.Context(), unfinished, large.description(), saved, large.source(2), ignoreProgress)
		check(t, err)
		large.expectAt(t, unfinished, hash)

		resolved, err := roots.Resolve(found[1].Location.String())
		check(t, err)
		small.expectAt(t, resolved, nil)
		large.expectAt(t, locate(t, found[0].Location.String()), hash)
	})
}
