package stores

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

// Bucket is the bucket that a new MinIO has.
const Bucket = "archives"

// KMSKey is the name of the key with which a MinIO encrypts objects, if it is asked to.
const KMSKey = "test-key"

const region = "us-east-1"

// MinIO is a running S3 server.
type MinIO struct {
	Endpoint             string // http://127.0.0.1:port
	AccessKey, SecretKey string
	Client               *minio.Client // for looking at objects, and damaging them

	dir     string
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
	m := &MinIO{Endpoint: "http://" + address, AccessKey: rand.Text()[:20], SecretKey: rand.Text(), dir: dir}
	m.Client, err = minio.New(address, &minio.Options{Creds: credentials.NewStaticV4(m.AccessKey, m.SecretKey, ""), Region: region})
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, "server", "--quiet", "--address", address, filepath.Join(dir, "minio"))
	cmd.Env = []string{
		"HOME=" + dir, "MINIO_ROOT_USER=" + m.AccessKey, "MINIO_ROOT_PASSWORD=" + m.SecretKey,
		"MINIO_BROWSER=off", "MINIO_UPDATE=off",
		"MINIO_KMS_SECRET_KEY=" + KMSKey + ":" + base64.StdEncoding.EncodeToString([]byte((rand.Text() + rand.Text())[:32])),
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
func (m *MinIO) Env() []string { return Keys{Access: m.AccessKey, Secret: m.SecretKey}.Env() }

// Keys are a client's credentials.
type Keys struct{ Access, Secret, SessionToken string }

// Env returns the variables that give a client the keys.
func (k Keys) Env() []string {
	return []string{"AWS_ACCESS_KEY_ID=" + k.Access, "AWS_SECRET_ACCESS_KEY=" + k.Secret, "AWS_SESSION_TOKEN=" + k.SessionToken}
}

// AddUser makes a user who may do only what a policy, in JSON, allows.
func (m *MinIO) AddUser(policy string) (Keys, error) {
	program, err := installed("bin/mc")
	if err != nil {
		return Keys{}, err
	}
	user := Keys{Access: rand.Text()[:20], Secret: rand.Text()}
	file := filepath.Join(m.dir, user.Access+".json")
	if err := os.WriteFile(file, []byte(policy), 0o600); err != nil {
		return Keys{}, err
	}
	for _, args := range [][]string{
		{"admin", "user", "add", "test", user.Access, user.Secret},
		{"admin", "policy", "create", "test", user.Access, file},
		{"admin", "policy", "attach", "test", user.Access, "--user", user.Access},
	} {
		cmd := exec.Command(program, args...)
		cmd.Env = []string{"HOME=" + m.dir, "MC_UPDATE=off", fmt.Sprintf("MC_HOST_test=http://%s:%s@%s", m.AccessKey, m.SecretKey, m.Client.EndpointURL().Host)}
		if output, err := cmd.CombinedOutput(); err != nil {
			return Keys{}, fmt.Errorf("mc %s %s: %w\n%s", args[1], args[2], err, output)
		}
	}
	return user, nil
}

// ShortestSession is how long the keys from StartSession last. The server allows no less.
const ShortestSession = 15 * time.Minute

// StartSession gets temporary keys for a user from the server's token service.
func (m *MinIO) StartSession(user Keys) (Keys, error) {
	service := credentials.STSAssumeRole{STSEndpoint: m.Endpoint, Options: credentials.STSAssumeRoleOptions{
		AccessKey: user.Access, SecretKey: user.Secret, DurationSeconds: int(ShortestSession.Seconds()),
	}}
	issued, err := service.RetrieveWithCredContext(nil)
	return Keys{issued.AccessKeyID, issued.SecretAccessKey, issued.SessionToken}, err
}

// URL returns the archive URL of a prefix in [Bucket]. It has a query, so more
// options follow an &.
func (m *MinIO) URL(prefix string) string { return s3URL(m.Endpoint, prefix) }

func s3URL(endpoint, prefix string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=%s&region=%s", Bucket, prefix, endpoint, region)
}
