package archive

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tlogfs/tlogfs/tlog"
)

// sealedRun writes an archive of one run to a new directory.
func sealedRun(t *testing.T, run tlog.Run, records ...string) (at Location, dir string) {
	t.Helper()
	for _, record := range records {
		run.Add([]byte(record))
	}
	dir = t.TempDir()
	at, err := Locate("file://" + dir)
	if err == nil {
		read := func(context.Context, uint64) ([]tlog.Run, error) { return []tlog.Run{run}, nil }
		_, err = Copy(t.Context(), at, Description{End: run.End(), Sealed: true}, Progress{}, read, func(Progress) error { return nil })
	}
	if err != nil {
		t.Fatal(err)
	}
	return at, dir
}

func wantDamage(t *testing.T, at Location, words string) {
	t.Helper()
	r, err := Open(t.Context(), at, nil, NewCache(0))
	if err == nil {
		err = r.Verify(t.Context(), nil)
	}
	if !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, and want damage that says %q", err, words)
	}
}

// A forger can make any CRC come out right. The test stands in for that by giving other records the original's hashes.
func TestHashesFindWhatCRCsDoNot(t *testing.T) {
	original, _ := sealedRun(t, tlog.Run{Time: 5, Node: "n1", UID: 7}, "pay ", "100")
	genuine, err := original.readManifest(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		run     tlog.Run
		records []string
		words   string
	}{
		"bytes":   {tlog.Run{Time: 5, Node: "n1", UID: 7}, []string{"pay ", "900"}, "its bytes have been changed"},
		"time":    {tlog.Run{Time: 6, Node: "n1", UID: 7}, []string{"pay ", "100"}, "times, writers"},
		"node":    {tlog.Run{Time: 5, Node: "n2", UID: 7}, []string{"pay ", "100"}, "times, writers"},
		"user":    {tlog.Run{Time: 5, Node: "n1", UID: 8}, []string{"pay ", "100"}, "times, writers"},
		"lengths": {tlog.Run{Time: 5, Node: "n1", UID: 7}, []string{"pay 1", "00"}, "times, writers"},
	} {
		t.Run(name, func(t *testing.T) {
			at, dir := sealedRun(t, c.run, c.records...)
			forged, readErr := at.readManifest(t.Context())
			encoded, encodeErr := encodeManifest(forged.Description, genuine.contents, forged.pages)
			if err := errors.Join(readErr, encodeErr, os.WriteFile(filepath.Join(dir, manifestName), encoded, 0o600)); err != nil {
				t.Fatal(err)
			}
			wantDamage(t, at, c.words)
		})
	}
}

func TestAddedBytesAreDamage(t *testing.T) {
	for name, words := range map[string]string{partName(1): "no part of it", "0.zst": "no part of it", indexName: "after its last page"} {
		at, dir := sealedRun(t, tlog.Run{Time: 5}, "x")
		path := filepath.Join(dir, name)
		old, _ := os.ReadFile(path)
		if err := os.WriteFile(path, append(old, "more"...), 0o600); err != nil {
			t.Fatal(err)
		}
		wantDamage(t, at, words)
	}
}
