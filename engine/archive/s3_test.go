package archive_test

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/integration/stores"
	"github.com/tlogfs/tlogfs/tlog"
)

var tinyRecords = flag.Uint64("tiny-records", 1_000_000, "records of 108 bytes in the archive that TestLookupsFetchLittle reads")

func TestS3RefusalsNameTheCause(t *testing.T) {
	server := useMinIO(t)
	err := locate(t, strings.Replace(server.URL("x"), stores.Bucket, "no-such-bucket", 1)).Check(t.Context())
	expectError(t, err, archive.ErrNotFound, "bucket no-such-bucket")

	file := filepath.Join(t.TempDir(), "credentials")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_PROFILE", "logs")
	check(t, os.WriteFile(file, []byte("[logs]\n"+server.SecretKey+"\n"), 0o600))
	for words, keys := range map[string][2]string{
		"SignatureDoesNotMatch": {server.AccessKey, server.SecretKey + "x"},
		"InvalidAccessKeyId":    {server.AccessKey + "x", server.SecretKey},
		"no usable credentials": {},
	} {
		t.Setenv("AWS_ACCESS_KEY_ID", keys[0])
		t.Setenv("AWS_SECRET_ACCESS_KEY", keys[1])
		err := locate(t, server.URL("x")).Check(t.Context())
		expectError(t, err, archive.ErrDenied, words)
		if text := err.Error(); strings.Contains(text, server.AccessKey) || strings.Contains(text, server.SecretKey) {
			t.Errorf("a key is in %q", text)
		}
	}

	// Correcting the file takes effect without a restart.
	stores.Setenv(t, []string{"AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY="})
	at := locate(t, server.URL("x"))
	expectError(t, at.Check(t.Context()), archive.ErrDenied)
	check(t, os.WriteFile(file, fmt.Appendf(nil, "[logs]\naws_access_key_id=%s\naws_secret_access_key=%s\n", server.AccessKey, server.SecretKey), 0o600))
	check(t, at.Check(t.Context()))
}

func TestS3ServerMustCheckUploads(t *testing.T) {
	proxy := useProxy(t)
	at := locate(t, proxy.URL(rand.Text()))
	l := mixedLog(1, 1000)
	proxy.Inject(stores.FlipBit)
	_, err := archive.Copy(t.Context(), at, l.description(), archive.Progress{}, l.source(0), func(archive.Progress) error {
		return errors.New("a part that was damaged on its way counted as progress")
	})
	expectError(t, err, nil, "BadDigest")
	expectEntries(t, at.Store(), ".")
}

func TestS3OverHTTPS(t *testing.T) {
	proxy := useMinIO(t).StartTLSProxy()
	defer proxy.Stop()
	url := proxy.URL(rand.Text())
	expectError(t, locate(t, url).Check(t.Context()), nil, "certificate signed by unknown authority")

	authorities := filepath.Join(t.TempDir(), "ca.pem")
	check(t, os.WriteFile(authorities, proxy.CertificatePEM(), 0o600))
	t.Setenv("SSL_CERT_FILE", authorities)
	at := locate(t, url)
	l := mixedLog(4, 20*mib)
	check(t, at.Check(t.Context()))
	l.expectAt(t, at, l.copyTo(t, at))

	proxy.Inject(stores.FlipBit)
	expectError(t, at.Store().Put(t.Context(), "object", []byte("data")), nil, "BadDigest")
}

func TestS3Outages(t *testing.T) {
	proxy := useProxy(t)
	prefix := rand.Text()
	defaultTimeout := locate(t, proxy.URL(prefix))
	shortTimeout := locate(t, proxy.URL(prefix)+"&timeout=300ms")
	l := mixedLog(2, 10*mib)
	copyTo := func(to archive.Location) error {
		_, err := archive.Copy(t.Context(), to, l.description(), archive.Progress{}, l.source(0), ignoreProgress)
		return err
	}
	proxy.Inject(stores.Stall)
	expectError(t, shortTimeout.Check(t.Context()), archive.ErrTimeout)
	expectError(t, copyTo(shortTimeout), archive.ErrTimeout, "0000000000.zst", "within 300ms")
	proxy.Inject(stores.Unavailable)
	expectError(t, copyTo(defaultTimeout), nil, "503")

	var requests atomic.Int64
	proxy.InjectFunc(func(*http.Request) stores.Fault {
		if requests.Add(1) <= 3 {
			return stores.Unavailable
		}
		return stores.Pass
	})
	check(t, copyTo(defaultTimeout))

	// An outage is not reported as damage, and its error is not cached.
	for _, fault := range []stores.Fault{stores.Stall, stores.StallBody, stores.CutBody} {
		proxy.Inject(stores.Pass)
		cache := archive.NewCache(48 * mib)
		r, err := archive.Open(t.Context(), locate(t, proxy.URL(prefix)+"&timeout=2s"), nil, cache)
		check(t, err)
		_, err = r.Read(t.Context(), tlog.AtRecord(0), 1)
		check(t, err)
		proxy.Inject(fault)
		err = l.compare(t.Context(), r)
		expectError(t, err, nil, "read 0000000000.zst")
		if errors.Is(err, archive.ErrDamaged) || errors.Is(err, archive.ErrTimeout) != (fault != stores.CutBody) {
			t.Errorf("fault %d gave %v", fault, err)
		}
		proxy.Inject(stores.Pass)
		check(t, l.compare(t.Context(), r))
	}
}

func TestLookupsFetchLittle(t *testing.T) {
	proxy := useProxy(t)
	prefix := rand.Text()
	large, largeSource := generated(tlog.MaxRecordBytes, 40)
	tiny, tinySource := generated(108, *tinyRecords)
	for name, log := range map[string]struct {
		archive.Description
		archive.Source
	}{"large": {large, largeSource}, "tiny": {tiny, tinySource}} {
		_, err := archive.Copy(t.Context(), locate(t, useMinIO(t).URL(prefix)).Child(name), log.Description, archive.Progress{}, log.Source, ignoreProgress)
		check(t, err)
		at := locate(t, proxy.URL(prefix)).Child(name)
		middle := log.End.Record / 2
		var tail []tlog.Seek // backwards across a few chunks, and then forwards
		for back := uint64(8192); back <= 3*mib; back += 8192 {
			tail = append(tail, tlog.AtOffset(log.End.Offset-back), tlog.AtOffset(log.End.Offset-back+8191))
		}
		for back := uint64(3 * mib); back > 0; back -= 8192 {
			tail = append(tail, tlog.AtOffset(log.End.Offset-back))
		}
		for what, seeks := range map[string][]tlog.Seek{"record": {tlog.AtRecord(middle)}, "time": {tlog.AtTime(timeOf(middle))}, "tail": tail} {
			bytesBefore, requestsBefore := proxy.FetchedBytes(), proxy.Requests()
			r := open(t, at, nil)
			for _, seek := range seeks {
				runs, err := r.Read(t.Context(), seek, 8192)
				check(t, err)
				if len(runs) == 0 || what != "tail" && runs[0].Start.Record != middle {
					t.Fatalf("%s records: %+v found the wrong record", name, seek)
				}
			}
			fetched := proxy.FetchedBytes() - bytesBefore
			t.Logf("%s records, %s: %d bytes in %d requests", name, what, fetched, proxy.Requests()-requestsBefore)
			if fetched == 0 || fetched > 8*mib {
				t.Error("that is nothing, or too much")
			}
		}
	}
}

func TestSequentialReadsFetchAhead(t *testing.T) {
	proxy := useProxy(t)
	at := locate(t, proxy.URL(rand.Text()))
	l := mixedLog(3, 60*mib)
	hash := l.copyTo(t, at)
	bytesBefore, requestsBefore := proxy.FetchedBytes(), proxy.Requests()
	check(t, l.compare(t.Context(), open(t, at, hash)))
	fetched, requests := proxy.FetchedBytes()-bytesBefore, proxy.Requests()-requestsBefore
	t.Logf("%d bytes in %d requests", fetched, requests)
	if fetched > int64(len(l.bytes())) || requests > 20 {
		t.Error("want each byte fetched once, and most parts with one request")
	}
}
