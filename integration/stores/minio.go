package stores

import (
	"context"
	"crypto/rand"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Bucket is the bucket that a new MinIO has.
const Bucket = "archives"

const region = "us-east-1"

// MinIO is a running S3 server.
type MinIO struct {
	Endpoint             string // http://127.0.0.1:port
	AccessKey, SecretKey string
	Client               *minio.Client // for looking at objects, and damaging them

	process *process
}

// StartMinIO starts a server that keeps its files in dir.
func StartMinIO(dir string) (*MinIO, error) {
	program, err := installed("bin/minio")
	if err != nil {
		return nil, err
	}
	address, err := freeAddress()
	if err != nil {
		return nil, err
	}
	m := &MinIO{Endpoint: "http://" + address, AccessKey: rand.Text()[:20], SecretKey: rand.Text()}
	m.Client, err = minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(m.AccessKey, m.SecretKey, ""), Region: region})
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, "server", "--quiet", "--address", address, filepath.Join(dir, "minio"))
	cmd.Env = []string{
		"HOME=" + dir, "MINIO_ROOT_USER=" + m.AccessKey, "MINIO_ROOT_PASSWORD=" + m.SecretKey,
		"MINIO_BROWSER=off", "MINIO_UPDATE=off",
	}
	if m.process, err = start(cmd, filepath.Join(dir, "minio.log")); err != nil {
		return nil, err
	}
	err = m.process.await(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		err := m.Client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{})
		if minio.ToErrorResponse(err).Code == minio.BucketAlreadyOwnedByYou {
			return nil
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Stop kills the server.
func (m *MinIO) Stop() { m.process.stop() }

// Env returns the variables that give a client the server's credentials.
func (m *MinIO) Env() []string {
	return []string{"AWS_ACCESS_KEY_ID=" + m.AccessKey, "AWS_SECRET_ACCESS_KEY=" + m.SecretKey, "AWS_SESSION_TOKEN="}
}

// URL returns the archive URL of a prefix in [Bucket]. It has a query, so more
// options follow an &.
func (m *MinIO) URL(prefix string) string { return s3URL(m.Endpoint, prefix) }

func s3URL(endpoint, prefix string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=%s&region=%s", Bucket, prefix, endpoint, region)
}
