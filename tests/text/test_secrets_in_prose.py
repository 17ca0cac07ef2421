"""Secrets are found in any language, and the prose and code around them are kept."""

import random

import pytest
from support.team import share, shared_text

import memo

RANDOM = "h4Wq8Zn1" + "Kc6Tv3Xb" + "9Mr2Ld7P" + "y5Gs0FjA" + "u3Ne"
HEX = "5d41402abc4b2a76" + "b9719d911017c592"
KEY = "ghp" + "_" + RANDOM
JUMBLE = "Tr0ub" + "4dor"
NUMBERED = "hunter" + "42"
WORD = "sword" + "fish"
PEM_START = "-----BEGIN PRIVATE " + f"KEY-----\n{RANDOM}\n{RANDOM}"
PEM = PEM_START + "\n-----END PRIVATE " + "KEY-----"


def check(place, secret):
    marked = place.format("[REDACTED]")
    assert memo.scrub(place.format(secret)) == (marked, 1)
    assert memo.scrub(marked) == (marked, 0)


@pytest.mark.parametrize("secret", ["sk" + "-" + RANDOM, KEY, PEM, PEM_START])
@pytest.mark.parametrize(
    "place",
    [
        "密钥是{}",
        "キーは{}です",
        "请用{}调用接口",
        "배포에{}를 쓴다",
        "ใช้{}ได้",
        "见（{}）。",
        "“{}”",
        "「{}」",
        "İİİ — {}…",
    ],
)
def test_a_key_is_found_whatever_it_touches(place, secret):
    check(place, secret)


@pytest.mark.parametrize("secret", [WORD, NUMBERED, JUMBLE, RANDOM])
@pytest.mark.parametrize(
    "place",
    [
        "password：{}",
        "password＝“{}”",
        "password is ‘{}’",
        "密码:{}",
        "密码: {}",
        "数据库密码是{}，不要外传",
        "密碼：{}請保存",
        "パスワードは{}です",
        "パスワード：「{}」",
        "비밀번호는 {}입니다",
        "Пароль: {}",
        "ПАРОЛЬ: «{}»",
        "Пароль до бази — {}.",
        "Contraseña: {}",
        "DB_SENHA={}",
        "Mot de passe\xa0: {}",
        "Das Kennwort lautet „{}“.",
        "Wachtwoord: {}",
        "Hasło: {}",
        "ŞİFRE: {}",
        "Veritabanı şifresi: {}",
        "Mật khẩu: {}",
        "รหัสผ่าน: {}",
        "设置DB_PASSWORD={}后重启",
        "连接postgres://app:{}@db/shop即可",
        "redis://app：{}＠cache",
        "运行mysql -uroot -p{}登录",
        "执行curl\u3000-u\u3000admin:{}即可",
    ],
)
def test_a_password_is_found_in_any_language(place, secret):
    check(place, secret)


@pytest.mark.parametrize(
    "place, secret",
    [
        ("账号admin密码{}", NUMBERED),
        ("把密码改成{}了", NUMBERED),
        ("password=测试{}", NUMBERED),
        ("DB_PASSWORD={} in staging", "abc密码" + "123"),
        ("password={}", "#" + "123456"),
        ("password={}", "oauth2" + "Xk9!pq"),
        ("**Password** {}", WORD),
        ("La contraseña es {}.", NUMBERED),
        ("La password è {}.", NUMBERED),
        ("Het wachtwoord is {}.", NUMBERED),
        ("Пароль: {}", "Солнышко" + "2024"),
        ("加上-p{}参数", JUMBLE),
        ("用scott/{}@orcl登录", JUMBLE),
        ("令牌：{}，明天过期", HEX),
        ("APIキーは{}です", HEX),
        ("用api key {}调用", HEX),
        ("Токен: {}", HEX),
        ("clave de API: {}", HEX),
        ("clé API : {}", HEX),
        ("Upload with {}", "pypi" + "-AgEI" + RANDOM),
        ("请求头是Authorization：Bearer {}。", RANDOM),
    ],
)
def test_other_secrets_are_found_too(place, secret):
    check(place, secret)


def test_a_secret_between_another_name_and_its_value_is_found():
    place = "token和密码：{}，另一个 {}"
    marked = place.format("[REDACTED]", "[REDACTED]")
    assert memo.scrub(place.format(WORD, RANDOM)) == (marked, 2)


def test_both_halves_of_a_cloud_key_are_found_between_letters():
    place = "账号{}，另一半：{}请保存"
    text = place.format("AKIA" + RANDOM[:16].upper(), RANDOM + "/k+9")
    assert memo.scrub(text) == (place.format("[REDACTED]", "[REDACTED]"), 2)


@pytest.mark.parametrize(
    "text",
    [
        "密码: 至少八位",
        "密码：8-16位，用bcrypt加密",
        "密码是base64编码的",
        "パスワードはKeychainに保存する",
        "비밀번호는 필수입니다",
        "Пароль: обязательное поле",
        "Ключевое слово: Python3",
        "La contraseña es incorrecta.",
        "Contraseña: obligatoria",
        "Senha: mínimo de oito caracteres",
        "Desenhar: diagrama",
        "Mot de passe : obligatoire",
        "Das Passwort ist abgelaufen.",
        "Het wachtwoord is verlopen.",
        "Hasło to podstawa.",
        "Şifreleme: simetrik",
        "Mật khẩu: bắt buộc",
        "Token 鉴权（支持SpringBoot2、SpringBoot3）",
        "tests pass for #374",
        "pin scoop to 0.16.7 (#963)",
        "pass `worker-service.cjs`",
        "All checks PASS\nDocumentation follows.",
        "All checks PASS \n\nDocumentation follows.",
        "With no PAYMENT_SECRET_KEY, preventing checkout",
        'oauth2_scheme = OAuth2PasswordBearer(tokenUrl="token")',
        "this.clientSecret = clientSecret;",
        "session.login(10001)",
        "git branch -a",
        "$key = $this->buildKey($key);",
        'Password string `json:"password,omitempty"`',
        "'@babel/core@7.29.0(supports-color@10.2.2)':",
        "Restyle the login form (acme/console#456)",
        "DB_PASSWORD=\nDB_HOST=localhost",
        "Send the `username` and `password` fields.",
        "https://github.com/pypa/gh-action-pypi-publish/compare/v1.6.4...v1.8.5",
    ],
)
def test_prose_and_code_are_kept(text):
    assert memo.scrub(text) == (text, 0)


def test_whatever_is_not_replaced_is_kept_exactly():
    rng = random.Random(1)
    pieces = [
        *"：＝“”’，。（İß—\u3000\n =@😀",
        "密码",
        "Пароль",
        "です",
        "-p",
        KEY,
        JUMBLE,
    ]
    for _ in range(3000):
        text = "".join(rng.choices(pieces, k=8))
        first, *others = memo.masked(text).split("[REDACTED]")
        assert text.startswith(first) and text.endswith([first, *others][-1])
        assert all(part in text for part in others)


NOTE = "密钥是{}，密码：{}。Пароль: обязательное поле"
STORED = NOTE.format("[REDACTED]", "[REDACTED]")


def test_a_note_is_stored_without_its_secrets(m):
    assert "Replaced 2 secrets" in m("note", NOTE.format(KEY, NUMBERED))
    assert m.files_holding(STORED)
    assert m.files_holding(RANDOM) == m.files_holding(NUMBERED) == []


def test_a_teams_note_is_stored_without_its_secrets(m):
    share(m)
    assert "Replaced 2 secrets" in m("note", "--team", NOTE.format(KEY, NUMBERED))
    assert STORED in shared_text(m)
    assert m.files_holding(RANDOM) == m.files_holding(NUMBERED) == []
