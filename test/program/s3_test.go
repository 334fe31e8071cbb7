//go:build archive

package program_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/test/redistest"
)

// make test-archive runs these, after it has installed their programs.

const (
	inBucket  = "\n[rule.archive]\nto = 's3://history/some/prefix'\nkeep = '90d'\n"
	accessKey = "streamguard"
	secretKey = "SECRET"
)

// startS3 starts SeaweedFS with one bucket, and gives the scene's programs its address and nothing else to try.
func (s *scene) startS3() *launch.Process {
	dir := s.t.TempDir()
	identities := fmt.Sprintf(`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin","Read","Write","List"]}]}`, accessKey, secretKey)
	require.NoError(s.t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600))
	args := []string{"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=64",
		"-volume.max=40", "-volume.preStopSeconds=0", "-s3", "-s3.port.iceberg=0", "-s3.config=" + filepath.Join(dir, "s3.json")}
	for _, part := range []string{"master", "volume", "filer"} {
		port, err := launch.FreePort()
		require.NoError(s.t, err)
		args = append(args, "-"+part+".port="+port)
	}
	server, err := launch.Start(func(port string) *exec.Cmd { return exec.Command("weed", append(args, "-s3.port="+port)...) })
	require.NoError(s.t, err)
	s.t.Cleanup(server.Kill)

	endpoint := "http://" + server.Addr
	client := s3.New(s3.Options{BaseEndpoint: &endpoint, Region: "us-east-1", UsePathStyle: true, Credentials: credentials.NewStaticCredentialsProvider(accessKey, secretKey, "")})
	redistest.Eventually(s.t, "the bucket takes files", func() bool {
		_, _ = client.CreateBucket(s.t.Context(), &s3.CreateBucketInput{Bucket: aws.String("history")})
		_, err := client.PutObject(s.t.Context(), &s3.PutObjectInput{Bucket: aws.String("history"), Key: aws.String("unrelated"), Body: strings.NewReader(strings.Repeat("x", 5000))})
		return err == nil
	})
	s.env = []string{"AWS_ENDPOINT_URL=" + endpoint, "AWS_ENDPOINT_URL_S3=" + endpoint, "AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_REGION=us-east-1",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_PROFILE=", "AWS_SESSION_TOKEN="}
	return server
}

func TestS3IsReadErasedAndVerified(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+inBucket))
	s.startS3()
	s.redis.Grant("verbs")
	s.archived("s", 1000, 3)
	odd := "s/../" + strings.Repeat("長", 400)
	s.archived(odd, 200, 1)
	c := s.start()
	s.readsAsIfWhole()
	assert.Equal(t, counting(1, 200), idsIn(c.Do("XRANGE "+odd+" 1 +")))
	s.verb(0, "purge s --before 501 --yes")
	assert.Equal(t, counting(501, 1000), idsIn(c.Do("XRANGE s 1 +")))
	assert.Contains(t, s.verb(0, "archive verify"), "with 500 entries. Faults: 0")

	s.env = append(s.env, "AWS_SECRET_ACCESS_KEY=wrong")
	s.add("s", 100, 2000, 1)
	assert.Contains(t, s.verb(1, "sweep"), "SignatureDoesNotMatch")
	assert.Equal(t, 200, s.length("s"))
}

func TestS3LosesNothingToKills(t *testing.T) {
	config := sweeping + ruled("max_len = 50"+inBucket)
	s := newScene(t, config)
	s.startS3()
	survivesKills(s, config)
}

func TestS3ThatStallsLosesNothing(t *testing.T) {
	s := newScene(t, sweeping+ruled(smallBacklog+inBucket))
	server := s.startS3()
	s.archived("s", 300, 1)
	c := s.start()
	require.NoError(t, server.OS().Signal(syscall.SIGSTOP))
	s.shows("/", "it does not answer")
	s.outlasts(c, func() { require.NoError(t, server.OS().Signal(syscall.SIGCONT)) })
}

func TestDuckDBRunsTheManualsQuery(t *testing.T) {
	s := newScene(t, ruleFor("r", "orders:*", "max_len = 1"+archiving))
	s.must("XADD orders:eu 7 a counter", "XADD orders:eu 1700000000000-18446744073709551615 a first a \xff", "XADD orders:eu * a stays", "XADD orders:us 1 a b", "XADD orders:us 2 a b")
	s.verb(0, "sweep")
	manual, err := os.ReadFile("../../docs/archive.md")
	require.NoError(t, err)
	query := regexp.MustCompile("(?s)```sql\n(.*?)```").FindStringSubmatch(string(manual))[1]
	duck := exec.Command("duckdb", "-csv", "-noheader", "-c", "SET autoinstall_known_extensions = false;"+query+
		"SELECT epoch_ms(time), hex(fields[2].name), hex(fields[2].value) FROM read_parquet('archive/db0/*/*.parquet') WHERE time IS NOT NULL;")
	duck.Dir, duck.Env = s.dir, append(os.Environ(), "TZ=UTC")
	out, err := duck.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Regexp(t, `^7,0,(NULL)?,counter\s+1700000000000,18446744073709551615,"?2023-11-14 22:13:20.*,first\s+1700000000000,61,FF\s+$`, string(out))
}
