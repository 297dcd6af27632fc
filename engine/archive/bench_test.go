package archive_test

import (
	"crypto/rand"
	"errors"
	"flag"
	"hash/crc32"
	"io"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/integration/stores"
	"github.com/tlogfs/tlogfs/tlog"
)

var benchMiB = flag.Uint64("bench-mib", 512, "size of the log that BenchmarkMinIO moves")

// endless is its bytes over and over.
type endless []byte

func (e endless) ReadAt(p []byte, offset int64) (n int, _ error) {
	for n < len(p) {
		n += copy(p[n:], e[(offset+int64(n))%int64(len(e)):])
	}
	return n, nil
}

// BenchmarkMinIO moves incompressible bytes up and down as an archive, and as
// one object with minio-go's defaults. Both downloads are checksummed.
func BenchmarkMinIO(b *testing.B) {
	client := useMinIO(b).Client
	d, source := generated(mib/2, 2**benchMiB)
	size, want := int64(d.End.Offset), uint32(0)
	for at := int64(0); at < size; at += mib {
		want = crc32.Update(want, crc32.IEEETable, noise[at%int64(len(noise)):][:mib])
	}
	spent := map[string]time.Duration{}
	timed := func(name string, work func()) {
		start := time.Now()
		work()
		spent[name] += time.Since(start)
	}
	for b.Loop() {
		prefix := rand.Text()
		at := locate(b, useMinIO(b).URL(prefix+"/archive"))
		ours, theirs := crc32.NewIEEE(), crc32.NewIEEE()
		timed("put", func() {
			_, err := client.PutObject(b.Context(), stores.Bucket, prefix+"/raw", io.NewSectionReader(endless(noise), 0, size), size, minio.PutObjectOptions{})
			check(b, err)
		})
		timed("Copy", func() {
			_, err := archive.Copy(b.Context(), at, d, archive.Progress{}, source, ignoreProgress)
			check(b, err)
		})
		timed("get", func() {
			object, err := client.GetObject(b.Context(), stores.Bucket, prefix+"/raw", minio.GetObjectOptions{})
			check(b, err)
			_, err = io.CopyBuffer(theirs, object, make([]byte, mib))
			check(b, errors.Join(err, object.Close()))
		})
		timed("Read", func() {
			for r, next := open(b, at, nil), d.First; next != d.End; {
				runs, err := r.Read(b.Context(), tlog.AtOffset(next.Offset), mib)
				check(b, err)
				for _, run := range runs {
					_, _ = ours.Write(run.Data)
					next = run.End()
				}
			}
		})
		if ours.Sum32() != want || theirs.Sum32() != want {
			b.Fatal("other bytes came back")
		}
		for object := range client.ListObjectsIter(b.Context(), stores.Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
			check(b, errors.Join(object.Err, client.RemoveObject(b.Context(), stores.Bucket, object.Key, minio.RemoveObjectOptions{})))
		}
	}
	for name, duration := range spent {
		b.ReportMetric(float64(int64(b.N)*size)/1e6/duration.Seconds(), name+"-MB/s")
	}
}
