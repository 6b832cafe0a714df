"""The tests that every kind of history and bus must pass in `make test`."""

CONTRACT = {
    "sessions/test_appending.py": [
        "test_an_event_goes_from_append_to_history",
        "test_concurrent_appends_get_one_gap_free_sequence",
        "test_an_equal_event_returns_the_first_record",
        "test_any_value_becomes_json_by_one_rule",
        "test_ids_never_collide",
        "test_a_deleted_session_is_gone_at_once_and_its_id_is_free",
    ],
    "sessions/test_connecting.py": ["test_clients_that_start_together_agree_on_one_deployment"],
    "sessions/test_following.py": ["test_a_viewer_gets_history_and_then_live_records"],
    "sessions/test_handle.py": ["test_sessions_of_one_user_keep_each_others_keys"],
    "sessions/test_reading.py": [
        "test_after_keeps_events_by_their_time_even_out_of_order",
        "test_the_last_write_of_an_app_key_wins_across_partitions",
        "test_lists_page_over_stored_new_and_deleted_sessions",
    ],
    "sessions/test_runs.py": [
        "test_runs_take_turns_and_viewers_see_each_status",
        "test_open_runs_outlive_an_empty_redis",
    ],
    "consumers/test_session_consumer.py": [
        "test_a_deleted_sessions_rows_go_and_its_shared_state_stays"
    ],
    "consumers/test_own_consumer.py": ["test_filters_choose_the_same_records_live_and_by_hand"],
    "producers/test_worker.py": ["test_a_driver_of_ones_own_gets_runs_and_is_closed"],
    "sessions/test_fork.py": ["test_a_long_fork_whose_writer_is_killed_is_not_there"],
    "sessions/test_rebuild.py": ["test_each_kind_of_damage_is_reported_and_then_repaired"],
    "sessions/test_replay.py": ["test_a_replay_selects_from_history_and_from_what_it_lacks"],
    "sessions/test_time_travel.py": [
        "test_shared_keys_are_as_they_were_wherever_their_writes_are",
        "test_shared_keys_outlive_the_session_that_wrote_them",
    ],
}


def in_contract(test):
    file = test.nodeid.partition("::")[0].removeprefix("tests/")
    return test.function.__name__ in CONTRACT.get(file, ())
