PASSWORD = "a test's password"


def sign_in(client, name, password=PASSWORD, **request):
    return client.post("/sign-in", data={"name": name, "password": password}, **request)
