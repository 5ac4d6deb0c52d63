import shlex

import pytest

from lakefuse.provenance.recording.redaction import REDACTED, redact

SECRET = "Zq9hunter2xK41mPw7"

LEAKS = [
    "load --password {}",
    "load --password={}",
    "load --db-password '{} and more'",
    "load '--password={0} {0}'",
    "load --api-key {}",
    "load --apiKey={}",
    "load --token {}",
    "load --key {}",
    "load -password {}",
    "load --client-secret={}",
    "load --password -{}",
    "env AWS_SECRET_ACCESS_KEY={} load",
    "env PGPASSWORD={} psql",
    "env OPENAI_KEY={} load",
    "psql postgresql://bob:{}@db/sales",
    "psql postgresql://bob:a@b/{}@db:5432/sales",
    "psql 'host=db password={} user=bob'",
    "git clone https://{}@example.com/a.git",
    "curl 'https://example.com/a?x=1&access_token={}&y=2'",
    "curl 'https://example.com/a?X-Amz-Signature={}'",
    "curl 'https://example.com/a?sv=1&sig={}'",
    "curl 'https://example.com/a?key={}'",
    "curl -H 'Authorization: Bearer {}' example.com",
    "curl -H 'Authorization: Basic {}' example.com",
    "curl -H 'X-Api-Key: {}' example.com",
    "curl -u bob:{} example.com",
    """curl -d '{{"user": "bob", "password": "{}"}}' example.com""",
    "mysql -p{} sales",
    "docker login -u bob -p {}",
    "sqlplus -s scott/{}@db",
    "load jdbc:oracle:thin:scott/{}@db:1521",
    "load 'bob:{}@tcp(db:3306)/sales'",
    "curl -fsSu bob:{} example.com",
    "curl -b session={} example.com",
    "smbclient -U bob%{} //host/share",
    "lftp -u bob,{} host",
    "mc alias set lake http://host bob {}",
    "env SECRET_KEY_BASE={} load",
    "env DB_PASSWORD_PROD={} load",
    "load --dbpass {}",
    "load --mnemonic '{0} {0}'",
    "spark-submit --conf fs.azure.account.key.lake.blob.core.windows.net={} job.py",
    "sh -c 'echo {} | docker login --password-stdin'",
    "sh -c 'load --password \\\n  {}'",
    "sh -c 'curl -s \\\n  -u bob:{} example.com'",
    """python -c "get(url, auth=('bob', '{}'))" """,
    "timeout 5 sshpass -p {} scp a b",
    "aws configure set aws_secret_access_key {}",
    "spark-submit --conf spark.hadoop.fs.s3a.secret.key={} job.py",
    "load 'Server=db;Uid=bob;Pwd={};'",
    "load 'AccountName=a;AccountKey={}==;'",
    "load ghp_{0}{0}",
    "load '-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----'",
    """duckdb -c "CREATE SECRET (TYPE s3, SECRET '{}')" """,
    """python -c "connect(user='bob', password='{}')" """,
    """python -c "os.environ['API_TOKEN'] = '{}'" """,
    """python -c "run(['load', '--password', '{}'])" """,
]

HARMLESS = [
    "python report.py --key id --sort-key name --max-tokens 100 --tokenizer bpe",
    "mkdir -p out",
    "docker run -p 80:80 image",
    "load --password-file a.txt --token-column text",
    "sort -u -k 2 tokens.txt secrets.csv",
    "cp password_reset.csv token_counts out_dir",
    "cp api_token backup",
    "curl https://example.com:8080/a?page=2",
    "cat /mnt/hr/@main/a.csv s3://bucket/hr/@main/b.csv http://example.com:80/hr/@main/c",
    "load --no-password data.csv --author alice --passes 3",
    "sh -c 'cat a b | sort > c'",
    """python -c "print(sorted(rows, key=len))" """,
]


@pytest.mark.parametrize(
    "wrap", [lambda line: line, lambda line: "sh -c " + shlex.quote(line)], ids=["plain", "sh"]
)
@pytest.mark.parametrize("line", LEAKS)
def test_a_secret_is_removed(line, wrap):
    result = redact(shlex.split(wrap(line.format(SECRET))))
    assert SECRET not in " ".join(result)
    assert REDACTED in " ".join(result)


@pytest.mark.parametrize("line", HARMLESS)
def test_other_arguments_stay(line):
    assert redact(shlex.split(line)) == tuple(shlex.split(line))


def test_only_the_secret_is_removed():
    argv = ["load", "postgresql://bob:hunter2@db/sales", "--token", "abc", "--out", "a.csv"]
    assert redact(argv) == (
        "load",
        "postgresql://bob:[redacted]@db/sales",
        "--token",
        "[redacted]",
        "--out",
        "a.csv",
    )
